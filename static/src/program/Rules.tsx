import { computed } from "@preact/signals";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { showFinder } from "../finder/state";
import { count } from "../format";
import { addRules, degreeRules, meshAxes, removeRule, replaceRule, rules } from "../state/editing";
import { plan, planning } from "../state/store";
import { TargetRules } from "./TargetRules";

const MAX_SUGGESTIONS = 200;
const ROOMY_HEIGHT = 720;

const suggestedPatterns = computed(() => {
  const given = [...(plan.value?.tensors.values() ?? [])].filter(({ role }) => role === "input" || role === "weight");
  return [...new Set(given.map(({ family }) => family))].slice(0, MAX_SUGGESTIONS);
});

export function Rules() {
  const longest = [...degreeRules.value, ...rules.value].reduce((most, [, { length }]) => Math.max(most, length), 0);
  const width = Math.max(50, 6 + 32 * meshAxes.value.length, Math.min(190, 16 + 7.2 * longest));
  return (
    <div class="rules" style={`--placement-width: ${width}px`}>
      <ShardingRules />
      <TargetRules />
    </div>
  );
}

function ShardingRules() {
  const list = useRef<HTMLOListElement>(null);
  const known = useRef(rules.value);
  // A rule written by a click must be seen, also at the end of a long list.
  useLayoutEffect(() => {
    const added = rules.value.findLastIndex((rule) => !known.current.includes(rule));
    list.current?.children[added]?.scrollIntoView({ block: "nearest" });
    known.current = rules.value;
  }, [rules.value]);
  return (
    <section aria-label="Sharding rules">
      <div class="rules-heading">
        <h2>{rules.value.length > 3 ? `${rules.value.length} sharding rules` : "Sharding rules"}</h2>
        {degreeRules.value.length + rules.value.length > 1 && <span class="hint">the last match wins</span>}
      </div>
      {degreeRules.value.length > 0 && <DegreeRules />}
      <ol ref={list}>
        {rules.value.map(([pattern, placement], index) => (
          <Rule key={index} index={index} pattern={pattern} placement={placement} />
        ))}
      </ol>
      <NewRule />
      <div class="rules-footer">
        <p class="hint">
          Or click an axis. <code>S[k]</code> splits axis k, <code>R</code> copies, <code>?</code> infers.
        </p>
        <button type="button" class="button small" onClick={showFinder}>
          Find a plan
        </button>
      </div>
      <datalist id="patterns">
        {suggestedPatterns.value.map((pattern) => (
          <option key={pattern} value={pattern} />
        ))}
      </datalist>
    </section>
  );
}

/** They start folded where the user has rules too, which are the ones that can be edited, and on a low screen. */
function DegreeRules() {
  const [isOpen, setOpen] = useState(rules.value.length === 0 && innerHeight >= ROOMY_HEIGHT);
  const planned = plan.value?.rules ?? [];
  return (
    <details class="degree-rules" open={isOpen} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        {count(degreeRules.value.length, "rule")} from the degrees, on{" "}
        <code>{meshAxes.value.map(([name]) => name).join(", ")}</code>
      </summary>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it */}
      <div class="degree-rule-list" tabIndex={0}>
        {degreeRules.value.map(([pattern, placement], index) => (
          <div key={pattern} class="degree-rule">
            <code title={pattern}>{pattern}</code>
            <code title={placement}>{placement}</code>
            <span class="muted" title="How many tensors it matches">
              ×{planned[index]?.matches}
            </span>
          </div>
        ))}
      </div>
    </details>
  );
}

function Rule({ index, pattern, placement }: { index: number; pattern: string; placement: string }) {
  const planned = planning.current.value
    ? planning.current.value.rules.filter((rule) => !rule.from_parallel)[index]
    : plan.value?.rules.find((rule) => !rule.from_parallel && rule.pattern === pattern && rule.placement === placement);
  // A rule that the last good plan did not have is the likely cause of an error outside the script.
  const isSuspect = !planned && planning.problem.value !== null && !planning.problem.value.line;
  return (
    <li class="rule" data-suspect={isSuspect}>
      <Field
        label={`Pattern of rule ${index + 1}`}
        value={pattern}
        onCommit={(text) => replaceRule(index, text, placement)}
      />
      <Field
        label={`Placement of rule ${index + 1}`}
        value={placement}
        onCommit={(text) => replaceRule(index, pattern, text)}
      />
      <span class="matches">
        {planned ? count(planned.matches, "match", "matches") : isSuspect ? "not applied" : "…"}
      </span>
      <button type="button" class="remove" aria-label={`Remove rule ${index + 1}`} onClick={() => removeRule(index)}>
        ×
      </button>
    </li>
  );
}

/** A text field that takes effect on Enter or on leaving it, so that half a pattern is never planned. */
function Field({ label, value, onCommit }: { label: string; value: string; onCommit: (text: string) => void }) {
  const [text, setText] = useState(value);
  useLayoutEffect(() => setText(value), [value]);
  return (
    <input
      aria-label={label}
      title={value}
      spellcheck={false}
      value={text}
      onInput={(event) => setText(event.currentTarget.value)}
      onChange={(event) => onCommit(event.currentTarget.value.trim())}
    />
  );
}

function NewRule() {
  const [pattern, setPattern] = useState("");
  const [placement, setPlacement] = useState("");
  const first = useRef<HTMLInputElement>(null);
  const example = meshAxes.value.map((_, index, { length }) => (index === length - 1 ? "S[1]" : "R")).join(", ");

  function add(event: Event) {
    event.preventDefault();
    addRules([[pattern.trim(), placement.trim()]]);
    setPattern("");
    setPlacement("");
    first.current?.focus();
  }

  return (
    <form class="rule new-rule" onSubmit={add}>
      <input
        ref={first}
        aria-label="New rule's pattern"
        placeholder="name or *.glob"
        list="patterns"
        required
        autocomplete="off"
        spellcheck={false}
        value={pattern}
        onInput={(event) => setPattern(event.currentTarget.value)}
      />
      <input
        aria-label="New rule's placement"
        placeholder={example}
        required
        autocomplete="off"
        spellcheck={false}
        value={placement}
        onInput={(event) => setPlacement(event.currentTarget.value)}
      />
      <button type="submit" class="button small">
        Add rule
      </button>
    </form>
  );
}
