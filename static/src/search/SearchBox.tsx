import { batch, useComputed } from "@preact/signals";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { count, formatShape, opNote } from "../format";
import { focusWhenShown } from "../parts/focus";
import { Name } from "../parts/Name";
import { Placement } from "../parts/Placement";
import type { Tensor } from "../plan/tensor";
import { pane, select } from "../state/store";
import { found, isSearching, query } from "./found";

const PAGE = 60;
/** The selected tensor's. Where the inspector is another tab, the view has it. */
const FIRST_AXIS = '.inspector .subject-axes .chip, main[data-pane="view"] .view-body .chip[tabindex="0"]';
const STEPS = new Map([
  ["ArrowDown", 1],
  ["ArrowUp", -1],
]);
const HINTS = [
  ["q_proj", "Part of a name, or a glob"],
  ["op:matmul", "An op kind"],
  ["[*, 128, *]", "A shape. A lone number is any axis"],
  ["S[1]", "A placement: also R, P or split"],
  ["all-reduce", "The ops that need a collective"],
];

export function SearchBox() {
  const [active, setActive] = useState(0);
  const [limit, setLimit] = useState(PAGE);
  const results = useComputed(() => [...(found.value ?? [])]).value;
  const shown = results.slice(0, Math.max(limit, active + 2));

  function search(text: string) {
    query.value = text;
    isSearching.value = true;
    setActive(0);
    setLimit(PAGE);
  }

  function pick(tensor: Tensor | undefined) {
    if (!tensor) return;
    focusWhenShown(FIRST_AXIS);
    batch(() => {
      select({ tensor: tensor.name });
      isSearching.value = false;
      pane.value = "view";
    });
  }

  function onKeyDown(event: KeyboardEvent) {
    const step = STEPS.get(event.key);
    if (event.key === "Escape" && isSearching.value) isSearching.value = false;
    else if (!step && event.key !== "Enter") return;
    else if (!isSearching.value) isSearching.value = true;
    else if (step) setActive(Math.max(0, Math.min(results.length - 1, active + step)));
    else pick(results[active]);
    event.preventDefault();
  }

  function showMore({ currentTarget }: Event) {
    const { scrollTop, clientHeight, scrollHeight } = currentTarget as HTMLElement;
    if (scrollTop + 2 * clientHeight > scrollHeight) setLimit(shown.length + PAGE);
  }

  return (
    <search class="search popover">
      <input
        role="combobox"
        aria-label="Search"
        aria-expanded={shown.length > 0}
        aria-controls="found"
        aria-activedescendant={shown[active] ? `found-${active}` : undefined}
        placeholder="Search names, ops, shapes"
        autocomplete="off"
        spellcheck={false}
        value={query.value}
        onInput={(event) => search(event.currentTarget.value)}
        onFocus={(event) => {
          event.currentTarget.select();
          isSearching.value = true;
        }}
        onClick={() => {
          isSearching.value = true;
        }}
        onBlur={() => {
          isSearching.value = false;
        }}
        onKeyDown={onKeyDown}
      />
      <kbd>/</kbd>
      {isSearching.value && (
        // biome-ignore lint/a11y/noStaticElementInteractions: it only keeps the focus in the field
        <div class="panel" onMouseDown={(event) => event.preventDefault()}>
          <p class="hint" role="status">
            {found.value ? `${count(results.length, "tensor")} found` : "Every term must match. Try one:"}
          </p>
          {shown.length > 0 ? (
            <div id="found" role="listbox" aria-label="Found tensors" tabIndex={-1} onScroll={showMore}>
              {shown.map((tensor, index) => (
                <Result key={tensor.name} tensor={tensor} index={index} isActive={index === active} pick={pick} />
              ))}
            </div>
          ) : (
            HINTS.map(([example = "", meaning]) => (
              <button key={example} type="button" class="found-row" tabIndex={-1} onClick={() => search(example)}>
                <code>{example}</code>
                <span class="muted">{meaning}</span>
              </button>
            ))
          )}
        </div>
      )}
    </search>
  );
}

interface ResultProps {
  tensor: Tensor;
  index: number;
  isActive: boolean;
  pick: (tensor: Tensor) => void;
}

function Result({ tensor, index, isActive, pick }: ResultProps) {
  const row = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    if (isActive) row.current?.scrollIntoView({ block: "nearest" });
  }, [isActive]);
  return (
    // biome-ignore lint/a11y: the field keeps the focus and takes the keys, as a combobox's does
    <div
      ref={row}
      id={`found-${index}`}
      class="found-row"
      role="option"
      title={tensor.name}
      aria-selected={isActive}
      onClick={() => pick(tensor)}
    >
      <Name text={tensor.name} />
      <span class="muted">{opNote(tensor)}</span>
      <span class="spacer" />
      <code class="muted">{formatShape(tensor.shape)}</code>
      <Placement text={tensor.placement} />
    </div>
  );
}
