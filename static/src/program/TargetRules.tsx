import { count } from "../format";
import { removeStrategy } from "../state/editing";
import { editRequest, plan, request } from "../state/store";

/** The request's `devices` and `strategies`, which the Devices and Kernels views write. */
export function TargetRules() {
  const devices = request.value?.devices ?? [];
  const strategies = Object.entries(request.value?.strategies ?? {}).flatMap(([op, byKey]) =>
    Object.entries(byKey).map(([key, implementation]) => ({ op, key, implementation })),
  );
  if (devices.length + strategies.length === 0) return null;
  const matchesOf = (pattern: string, target: string) => {
    const planned = plan.value?.device_rules.find((rule) => rule.pattern === pattern && rule.target === target);
    return planned ? count(planned.matches, "match", "matches") : "";
  };
  return (
    <section class="target-rules" aria-label="Targets and kernels">
      <h2>Targets and kernels</h2>
      <ol>
        {devices.map(([pattern, target], index) => (
          <Row
            key={index}
            subject={pattern}
            choice={target}
            note={matchesOf(pattern, target)}
            onRemove={() => editRequest({ devices: devices.toSpliced(index, 1) })}
          />
        ))}
        {strategies.map(({ op, key, implementation }) => (
          <Row
            key={`${op} ${key}`}
            subject={`${op} on ${key}`}
            choice={implementation}
            note="strategy"
            onRemove={() => removeStrategy(op, key)}
          />
        ))}
      </ol>
    </section>
  );
}

function Row({
  subject,
  choice,
  note,
  onRemove,
}: Record<"subject" | "choice" | "note", string> & { onRemove: () => void }) {
  return (
    <li class="rule target-rule">
      <code title={subject}>{subject}</code>
      <code title={choice}>{choice}</code>
      <span class="matches">{note}</span>
      <button type="button" class="remove" aria-label={`Remove the rule for ${subject}`} onClick={onRemove}>
        ×
      </button>
    </li>
  );
}
