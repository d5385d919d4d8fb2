// Every change goes through this dialog, which says what will happen and asks for a reason.

import { events, refreshAll } from "./api.js";
import { useEffect, useRef, useState } from "./preact-hooks.js";
import { Some } from "./parts.js";
import { counted, html, plain } from "./text.js";

const NAMED_TARGETS = 5;
const FORCEABLE = ["terminalizing", "compensated", "awaited", "undoing"];

// An action has a `verb`, its `effect` in words, the `noun` of its targets, and perhaps `fields` and `canForce`.
// `find(isWanted)` gives the targets, each with a `name`. `run(target, values)` changes one.
export function ActionButton({ action, label = action.verb }) {
  const open = () => events.dispatchEvent(new CustomEvent("confirm", { detail: action }));
  return html`<button type="button" onClick=${open}>${label}…</button>`;
}

// It stands outside the views, so that a refresh which takes the button away leaves the dialog open.
export function Confirmations() {
  const [action, setAction] = useState(null);
  useEffect(() => {
    const opened = (event) => setAction(event.detail);
    events.addEventListener("confirm", opened);
    return () => events.removeEventListener("confirm", opened);
  }, []);
  return action && html`<${Dialog} action=${action} onClose=${() => setAction(null)} />`;
}

function Dialog({ action, onClose }) {
  const dialog = useRef();
  const [targets, setTargets] = useState(null);
  const [progress, setProgress] = useState({ done: 0, refused: [] });
  const isOpen = () => Boolean(dialog.current?.open);

  useEffect(() => {
    dialog.current.showModal();
    Promise.resolve(action.find(isOpen)).then(setTargets, (error) => setProgress({ ...progress, error }));
  }, []);

  async function submit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.target));
    const refused = [];
    const left = [...targets];
    let { done } = progress;
    let error;
    while (left.length && isOpen() && !error) {
      setProgress({ done, refused, isBusy: true });
      try {
        await action.run(left[0], values);
        done++;
        left.shift();
      } catch (failure) {
        if ([404, 409].includes(failure.status)) refused.push({ target: left.shift(), failure });
        else error = failure;
      }
    }
    refreshAll();
    if (done === 1 && !refused.length && !error) dialog.current?.close();
    setTargets([...refused.map(({ target }) => target), ...left]);
    setProgress({ done, refused, error });
  }

  const { done, refused, error, isBusy } = progress;
  const mayForce = action.canForce && refused.some(({ failure }) => FORCEABLE.includes(failure.code));
  const isOver = targets?.length === 0;
  const refusals = (some) => some.map(({ target, failure }) => html`<p class="trouble">${plain(target.name)}: ${plain(failure.message)}</p>`);
  return html`<dialog ref=${dialog} onClose=${onClose} aria-labelledby="confirm-title"><form onSubmit=${submit}>
    <h2 id="confirm-title">${action.verb}</h2>
    <p>${action.effect}</p>
    ${targets ? !isOver && named(targets) : !error && html`<p class="faint">Finding the matches…</p>`}
    <div role="status">
      ${(done > 0 || isBusy) && html`<p>Done for ${counted(done, action.noun)}${isBusy ? " so far…" : "."}</p>`}
      ${isOver && !done && html`<p>This applies to no ${action.noun} that matches.</p>`}
      <${Some} items=${refused} step=${NAMED_TARGETS} show=${refusals} />
      ${error && html`<p class="trouble">${plain(error.message)}</p>`}
    </div>
    ${!isOver && html`${action.fields}
      <label>Reason, for the audit log <input name="why" required pattern=".*\\S.*" maxlength="500" autocomplete="off" /></label>
      ${mayForce && html`<label class="check"><input type="checkbox" name="force" /> Force it anyway</label>`}`}
    <div class="buttons">
      ${!isOver && html`<button class="primary" disabled=${!targets || isBusy}>
        ${action.verb}${targets && ` (${counted(targets.length, action.noun)})`}
      </button>`}
      <button type="button" onClick=${() => dialog.current.close()}>${isBusy ? "Stop" : "Close"}</button>
    </div>
  </form></dialog>`;
}

function named(targets) {
  const more = targets.length - NAMED_TARGETS;
  return html`<ul>
    ${targets.slice(0, NAMED_TARGETS).map((target) => html`<li>${plain(target.name)}</li>`)}
    ${more > 0 && html`<li>and ${more.toLocaleString("en")} more</li>`}
  </ul>`;
}
