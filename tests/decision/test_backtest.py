import json
import re
import shlex
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from recloser.ports.decision.bill_files import read_bills
from recloser.ports.decision.billing import Bill
from recloser.supervision.cli import cli
from recloser.supervision.cli.options import SAMPLE_CONF
from tests.decision.plant import REPLIES, SAMPLES, blocks, seen

HISTORY = SAMPLE_CONF / "samples/history/findings.ndjson"
HEADER = "month,kwh,kvah,power_factor,peak_kva\n"


def backtest(*arguments):
    return CliRunner().invoke(cli, ["backtest", *map(str, arguments)])


def by_line(result, line, *keys):
    return [tuple(one[key] for key in keys) for one in json.loads(result.stdout)["comparisons"] if one["line"] == line]


def test_a_quarter_leaves_three_cards_and_each_month_claims_its_own_peak_and_penalty():
    result = backtest(HISTORY, "--json")
    assert (result.exit_code, len(json.loads(result.stdout)["live_cards"])) == (0, 3)
    penalties = [0, 0.008 * 486_000 * 8.2, 0.018 * 524_000 * 8.2]
    assert by_line(result, "power_factor", "billed", "claimed") == [(round(inr, 2),) * 2 for inr in penalties]
    demand = [(554_000, 104_000, 26_000), (588_000, 138_000, 60_000), (624_000, 174_000, 96_000)]
    assert by_line(result, "demand", "billed", "can_fall", "claimed") == demand


def test_priced_blind_the_range_holds_each_months_penalty():
    result = backtest(HISTORY, "--blind", "--json")
    months = by_line(result, "power_factor", "low", "billed", "high", "check")
    assert result.exit_code == 0 and all(low <= billed <= high for low, billed, high, _ in months)
    assert [check for *_, check in months] == ["in range", "ok", "ok"]


def test_the_documented_example_gives_the_table_shown_and_a_chart(tmp_path, monkeypatch):
    monkeypatch.chdir(SAMPLE_CONF.parent)
    *command, _ = shlex.split(blocks("getting-started", "sh", "Backtest")[0])[2:]
    output = backtest(*command, tmp_path / "page.html").stdout
    assert blocks("getting-started", "text", "Backtest")[0].split() == output.partition("\n\n")[0].split()
    chart = ElementTree.fromstring(re.search("<svg.*</svg>", (tmp_path / "page.html").read_text())[0])
    assert {"Feb 26", "96,000", "31,882"} <= {one.text for one in chart}


def test_a_calculator_that_overclaims_is_caught_and_no_card_is_sent(configure, service, tmp_path):
    service.on("/price", REPLIES["calculator"])
    conf = configure({"calculator": service.entry("/price"), "card_sink": service.entry("/cards")}, mode="shadow")
    (tmp_path / "f.json").write_text(json.dumps([seen("04-02"), seen("03-02")]))
    (tmp_path / "bills.csv").write_text(f"{HEADER}2026-03,200000,,0.95,100\n")
    result = backtest(tmp_path / "f.json", "--conf", conf, "--bills", tmp_path / "bills.csv", "--json")
    assert by_line(result, "demand", "check", "claimed", "carried") == [("OVER", 52_000, 0), ("", 0, 52_000)]
    assert (result.exit_code, service.at("/cards")) == (1, [])


def test_a_backtest_with_a_port_down_does_not_pass(configure, service, tmp_path):
    service.on("/price", 400)
    conf = configure({"calculator": service.entry("/price")}, state={"billing": [{"month": "2026-03"}]})
    (tmp_path / "f.json").write_text(json.dumps(seen("03-02")))
    result = backtest(tmp_path / "f.json", "--conf", conf)
    assert result.exit_code == 1 and "1 finding(s) could not be decided" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([SAMPLES], "name one of those with --plant"),
        ([SAMPLES, "--plant", "surat_mill"], "there are no bills"),
        ([SAMPLE_CONF / "registry.yaml"], "registry.yaml:1: "),
        ([HISTORY, "--bills", SAMPLE_CONF / "registry.yaml"], "unknown key"),
    ],
)
def test_bad_input_is_named(arguments, message):
    result = backtest(*arguments)
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("b.csv", blocks("getting-started", "csv")[0]),
        (
            "b.CSV",
            '\ufeffMonth, kWh ,kVAh,PF,Peak kVA,Notes\r\n\r\nMar-26,"5,24,000","594,100",0.882,1540,\r\n,,,,,\r\n',
        ),
        ("b.csv", "peak_kva;month;kwh;kvah;power factor\n1540;March 2026;524000;594100;0.882"),
        ("b.tsv", HEADER.replace(",", "\t") + "2026-03-01\t524000\t594100\t0.882\t1540.0\n"),
        (
            "b.json",
            '\ufeff[{"month": "03/2026", "kwh": 524000, "kvah": 594100, "power_factor": 0.882, "peak_kva": 1540}]',
        ),
        ("b.yaml", "billing:\n  - {month: 2026-3, kwh: 524000, kvah: 594100, power_factor: 0.882, peak_kva: 1540}\n"),
    ],
)
def test_bills_are_read_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_bills(tmp_path / name)[-1] == Bill("2026-03", 524_000, 594_100, 0.882, 1540)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}01/03/2026,1,1,1,1", ":2: month: expected a month"),
        (f'{HEADER}2026-03,1,1,"0,882",1', ":2: power_factor: expected a number"),
        (f"{HEADER}2026-03,524,000,594,100,1,1", ":2: the row has 7 values"),
        (f"{HEADER}2026-03,1,1,88,1", ":2: power_factor: must be from"),
        (f"{HEADER}2026-03,1,1,1,1\nMar 2026,1,1,1,1", "listed twice"),
        (HEADER.replace(",", ";") + "2026-03;1;1;1;1,540", ":2: peak_kva: expected a number"),
        (f"Our bills\n{HEADER}", ":1: the first row must name the columns"),
        (HEADER, "holds no bill"),
    ],
)
def test_a_doubtful_bill_is_refused_by_line(tmp_path, text, message):
    (tmp_path / "b.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_bills(tmp_path / "b.csv")


def test_a_point_that_may_mark_thousands_is_refused_between_semicolons(tmp_path):
    file = tmp_path / "bills.csv"
    file.write_text("month;kwh;pf;peak_kva\n2026-03;400000;1.000;1.400\n")
    with pytest.raises(ValueError, match=r":2: peak_kva.*write 1400 or 1\.4000"):
        read_bills(file)
    file.write_text("month,kwh,pf,peak_kva\n2026-03,400000,0.882,657.641\n")
    assert read_bills(file)[0].peak_kva == 657.641
