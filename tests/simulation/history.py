"""One history: some inputs to a random route, then faults and operators' commands, then calm, then the verdict."""

import json
import shutil
from collections import Counter
from contextlib import suppress
from functools import partial
from random import Random

from attrs import evolve

from recloser.actors.model.cases import FINAL
from recloser.actors.model.values import encode
from recloser.supervision.conf.loader import absent_plant
from recloser.supervision.retention import Retention
from recloser.testing import Refusal
from tests.simulation import steps
from tests.simulation.node import Node, conf_of
from tests.simulation.routes import EFFECTS, LOOKUPS, SIGNALS, TICK_S, Generator
from tests.simulation.verdict import Record, Verdict, case_records
from tests.simulation.world import EFFECT_MOODS, LOOKUP_MOODS, World

PAUSES_MS = (0, 0, 1, 3, 8, 20, 60, 300, 1500, 4000, 15_000)
NEVER_THE_REASON = "diverged", "internal_error", "damaged_record", "process_crashed", "bad_expression", "key_conflict"


def try_seeds(seeds, in_python=False):
    """Raises an AssertionError at the first history that breaks a promise. Returns counts of what they went through."""
    seen = Counter()
    for seed in seeds:
        history = History(seed, seen, in_python)
        try:
            history.run()
        except Exception as error:
            raise AssertionError(f"seed {seed}: {error!r}\n{history.describe()}") from error
    return seen


class History:
    def __init__(self, seed, seen, in_python=False):
        self.random = Random(seed)
        self.seen = seen
        self.log = []
        self.generator = Generator(self.random)
        self.conf = conf_of(self.generator.all_routes() | self.generator.scheduled_route(), in_python)
        self.plant_conf = self.conf.plants["acme"]
        """What the plant runs with, or will once it is added back."""
        self.is_removed = False
        self.world = steps.world = World(self.random, self.generator.depths, seen)
        self.record = Record()
        self.submitted_in_shadow = set()
        self.backup = None
        self.pruned_before_backup = {}

    def describe(self):
        return "\n".join([*map(str, self.log), json.dumps(self.generator.routes)])

    def run(self):
        random, world = self.random, self.world
        with Node(self.conf, world.ports(), random) as self.node:
            world.is_shadowed = lambda case_id: self.node.plant.live_case(case_id).shadowed
            faults = self._faults()
            for fault in random.choices([self.mood] * 6 + [self.shadow, self.hold], k=random.randint(0, 3)):
                self._do(fault)
            if self.generator.focus == "shared keys":
                world.moods["pay"] = random.choice(["forbidden", "forgetful", "slow"])
            self._do(self.submit)
            for fault in random.choices(list(faults), list(faults.values()), k=random.randint(3, 12)):
                self.node.advance(random.choice(PAUSES_MS))
                self._do(fault)
            self._calm()
            Verdict(self.node, world, self.generator, self.record, self.seen).check()
        self.seen["histories"] += 1

    def _faults(self):
        usual = {self.submit: 4, self.mood: 4, self.crash: 3, self.redrive: 6, self.cancel: 2, self.resolve: 3}
        usual[self.signal] = 4 * self.generator.waits
        if self.generator.focus:
            usual |= {self.cancel: 15, self.submit: 10}
        rare = (self.deploy, self.reload, self.shadow, self.back_up_or_restore, self.restart, self.pause, self.hold)
        rare += (self.prune, self.resubmit, self.remove_or_add_back)
        return usual | {fault: self.random.choice([0, 1, 3]) for fault in rare}

    def _do(self, fault):
        name = getattr(fault, "func", fault).__name__
        with suppress(Refusal):
            self.log.append([round(self.node.loop.time(), 3), name])
            if (detail := fault()) is not False:
                self.log[-1].append(detail)
                self.seen[name] += 1
        assert not self.world.broken, self.world.broken[0]

    def _pick(self, is_wanted):
        cases = [case for case in self.node.cases() if is_wanted(case)]
        return self.random.choice(cases) if cases else None

    # Faults, and what operators do.

    def submit(self, name=None):
        name = name or f"input{len(self.record.inputs)}"
        case_id = f"{int(self.node.clock.wall() * 1e9) + len(self.log):016x}{self.random.getrandbits(64):016x}"
        receipt = self.node.ask(
            "submit", route="main", items=[(case_id, encode(name), name)], headers={}, wait_s=0, batch=False
        )
        self.record.inputs[name] = receipt["case_id"]
        if self._is_in_shadow() and not receipt["duplicate"] and not self.record.was_restored:
            self.submitted_in_shadow.add(name)
        return name

    def resubmit(self):
        """An input's key outlasts its case."""
        if not self.record.inputs:
            return False
        name, first = self.random.choice(list(self.record.inputs.items()))
        self.submit(name)
        assert self.record.inputs[name] == first or self.record.was_restored, f"a second case for {name}"
        return name

    def mood(self):
        port = self.random.choice(LOOKUPS + EFFECTS)
        self.world.moods[port] = self.random.choice(LOOKUP_MOODS if port in LOOKUPS else EFFECT_MOODS)
        return port, self.world.moods[port]

    def crash(self):
        down_s = self.random.choice([0, 0, 0, 3 * TICK_S])
        self.node.crash(down_s)
        self.world.replies_may_be_lost()
        return down_s

    def deploy(self):
        self.world.deploys += 1
        return self.crash()

    def restart(self):
        child = self.random.choice(
            ["runner", *(f"{kind}/{port}" for kind in ("port", "breaker") for port in ("a", "pay"))]
        )
        self.node.ask("restart", child=child)
        self.world.replies_may_be_lost()
        return child

    def pause(self):
        return self.node.ask("pause", paused=not self.node.plant.paused)["paused"]

    def hold(self):
        port = self.random.choice(LOOKUPS + EFFECTS)
        return self.node.ask(self.random.choice(["breaker_open", "breaker_reset"]), port=port)

    def reload(self):
        plant, port = self.plant_conf, self.random.choice(LOOKUPS + EFFECTS)
        changed = evolve(plant.ports[port], fingerprint=str(self.world.now()))
        self._reload(evolve(plant, ports={**plant.ports, port: changed}))
        return port

    def shadow(self):
        plant, mode = self.plant_conf, "live" if self._is_in_shadow() else "shadow"
        self.record.met_shadow = True
        if mode == "live":  # an input that has run from end to end in shadow mode must send nothing, nor its children
            ended = [case for case in self.node.cases() if case["route"] == "main" and case["finished_at"]]
            self.world.in_shadow |= self.submitted_in_shadow.intersection(map(self.node.input_of, ended))
            self.submitted_in_shadow.clear()
        self._reload(evolve(plant, options=evolve(plant.options, mode=mode)))
        return mode

    def remove_or_add_back(self):
        self.is_removed = not self.is_removed
        self.world.plant_is_removed = False
        self._reload(self.plant_conf)
        self.world.plant_is_removed = self.is_removed
        self.world.replies_may_be_lost()
        self.seen["plants added back"] += not self.is_removed
        return "removed" if self.is_removed else "added back"

    def _is_in_shadow(self):
        return self.plant_conf.options.mode == "shadow"

    def _reload(self, plant):
        self.plant_conf = plant
        running = absent_plant(self.conf) if self.is_removed else plant
        self.node.reload(evolve(self.conf, plants={"acme": running}))
        self.node.advance(0.1)

    def prune(self):
        """Only what had ended before the records were taken may go."""
        node, record = self.node, self.record
        cutoff_ms = node.clock.wall_ms() - self.random.choice([1, 1, 5000])
        before = case_records(node)
        old = {case_id for case_id in before if 0 < node.plant.live_case(case_id).finished_ms <= cutoff_ms}

        async def prune():
            return await Retention(node.supervisor.plants).prune("acme", node.clock.wall_ms() - cutoff_ms)

        node.loop.run_until_complete(prune())
        gone = before.keys() - {case["case_id"] for case in node.cases()}
        assert gone <= old, f"pruned, and not old or not final: {gone - old}"
        record.pruned |= {case_id: before[case_id] for case_id in gone}
        self.seen["cases pruned"] += len(gone)
        return sorted(gone)

    def redrive(self, case=None):
        case = case or self._pick(lambda case: case["redrivable"] or case["error"])
        if not case:
            return False
        name = self.node.input_of(case)
        force = not self.world.is_calm and self.random.random() < 0.15
        rest = not force and (self.world.is_calm or self.random.random() < 0.5)
        self.world.redriven.add(name)
        self.world.forced.update([name] * force)
        if case["route"] == "main":
            self.world.in_shadow.discard(name)
            self.submitted_in_shadow.discard(name)
        self.log[-1].append((case["case_id"], case["state"], {"force": force, "rest": rest}))
        needs_rest = self._is_partly_compensated(case)
        self.node.ask("redrive", case_id=case["case_id"], force=force, rest=rest)
        self.seen["redrives of the rest"] += needs_rest and rest
        return None

    def _is_partly_compensated(self, case):
        ending = self.node.plant.live_case(case["case_id"]).ending
        return bool(ending) and ending.outlook == "partly_compensated"

    def cancel(self):
        case = self._pick(lambda case: not case["finished_at"])
        if not case:
            return False
        case_id = case["case_id"]
        force = self.random.random() < 0.6
        skip_undo = self.random.random() < 0.25
        self.log[-1].append((case_id, case["state"], {"force": force, "skip_undo": skip_undo}))
        self.record.cancels[case_id] += 1
        if force or skip_undo or (case["parked"] and not self.is_removed):
            self.record.gave_up.add(case_id)
        try:
            state = self.node.ask("cancel", case_id=case_id, force=force, skip_undo=skip_undo)["state"]
        finally:
            if force:
                self.world.replies_may_be_lost()
        if skip_undo and not case["shadowed"]:  # or else its parent's redrive may queue it again, for real
            self.record.ended_at_once[case_id] = self.node.asked_s
            self.seen["undos skipped"] += 1
        if skip_undo or (force and self.is_removed):
            self.record.not_unwound.add(case_id)
        return state

    def resolve(self, case=None):
        """The operator asks the receiver, which takes nothing more under that key until the node has been told."""
        case = case or self._pick(lambda case: case["state"] == "terminalizing")
        live = case and self.node.plant.live_case(case["case_id"])
        if not live or not live.unsettled:
            return False
        step = self.random.choice(live.unsettled)
        key = self.node.plant.store.journal.read(live.id, f"{step}!").data.key
        verdict = "sent" if self.world.key_was_accepted(key) else "refused"
        self.log[-1].append((live.id, step, verdict))
        self.world.fenced.add(key)
        try:
            self.node.ask("resolve", case_id=live.id, verdict=verdict, step=step)
        finally:
            self.world.fenced.clear()
        return None

    def signal(self, case=None, name=None):
        """It is sent twice, under one key."""
        case = case or self._pick(lambda case: not case["finished_at"])
        if not case:
            return False
        name, number = name or self.random.choice(SIGNALS), self.world.now()
        for _ in range(2):
            self.node.ask("signal", case_id=case["case_id"], name=name, data=encode(number), key=str(number))
            self.record.signals[case["case_id"], number] = 1
        return case["case_id"], name

    def back_up_or_restore(self):
        data = self.node.data
        if self.backup is None:
            self.backup = self.world.now()
            self.pruned_before_backup = dict(self.record.pruned)
            for file in data.glob("store.???"):
                shutil.copy(file, file.with_stem("backup"))
            return "backup"

        def restore():
            for file in data.glob("backup.???"):
                shutil.copy(file, file.with_stem("store"))
            self.world.restored(self.backup)

        self.node.crash(while_down=restore)
        self.record.was_restored = True
        self.record.pruned = dict(self.pruned_before_backup)
        self.submitted_in_shadow.clear()
        self.world.in_shadow.clear()
        self.seen["restores"] += 1
        if self.is_removed:
            self.remove_or_add_back()
        for name in list(self.record.inputs):
            self.submit(name)
        return "restore"

    # The end.

    def _calm(self):
        world = self.world
        world.is_calm = True
        world.moods = dict.fromkeys(world.moods, "up")
        self.log.append("calm")
        if self.is_removed:
            self._do(self.remove_or_add_back)
        if self._is_in_shadow():
            self._do(self.shadow)
        self.node.ask("pause", paused=False)
        for port in world.moods:
            self.node.ask("breaker_reset", port=port)
        self._end_schedule()
        redriven = Counter()
        for _ in range(120):
            self.node.advance(8000)
            cases = self.node.cases()
            for case in cases:
                assert case["reason"] not in NEVER_THE_REASON, case
            wanted = [c for c in cases if c["parked"] or (self._may_be_mended(c) and redriven[c["case_id"]] < 2)]
            if not wanted and all(case["state"] in FINAL for case in cases):
                return
            for case in cases:
                for wait in self.node.plant.live_case(case["case_id"]).waits:
                    if wait.kind == "signal":
                        self._do(partial(self.signal, case, wait.subject))
            for case in wanted:
                redriven[case["case_id"]] += not case["parked"]
                self._settle(case)
        raise AssertionError(f"a case never ends: {[case for case in cases if case['state'] not in FINAL]}")

    def _end_schedule(self):
        if "tick" in self.plant_conf.routes:
            self.node.advance(2 * TICK_S * 1000)
            self.record.schedule_ended_s = self.node.clock.wall()
            routes = self.plant_conf.routes
            self._reload(evolve(self.plant_conf, routes=routes | {"tick": evolve(routes["tick"], schedule=None)}))

    def _may_be_mended(self, case):
        return case["error"] and (case["redrivable"] or self._is_partly_compensated(case))

    def _settle(self, case):
        def settle():
            return (self.resolve if case["parked"] and self.random.random() < 0.5 else self.redrive)(case)

        self._do(settle)
