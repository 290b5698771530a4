import { useState } from "preact/hooks";
import { Problem } from "../api/client";
import type { PlanRequest } from "../api/documents";
import { api } from "../api/routes";
import { count, formatSizes } from "../format";
import { formatDegrees } from "../plan/degrees";
import { workloadWords } from "../plan/workload";
import { useLoading } from "../state/loading";
import { type Baseline, baseline, chosen, exchange, previous, variants } from "./baseline";

const MAX_SHOWN_RULES = 3;

/** The two plans, and the ways to choose the first. */
export function BaselinePicker({ request }: { request: PlanRequest }) {
  const present = baseline.value;
  const offered = [...(previous.value ? [previous.value] : []), ...variants.value];
  const choices = offered.some(({ title }) => title === present?.title) || !present ? offered : [present, ...offered];
  const choose = (choice: Baseline | undefined) => {
    chosen.value = choice === previous.value ? null : (choice ?? null);
  };
  return (
    <section class="card" aria-label="Plans">
      <div class="compared-plans">
        <div>
          <h2 class="eyebrow">
            <span class="swatch" data-side="before" /> Baseline
          </h2>
          <select
            aria-label="Baseline"
            value={present?.title}
            onChange={(event) => choose(choices.find(({ title }) => title === event.currentTarget.value))}
          >
            {choices.map(({ title }) => (
              <option key={title}>{title}</option>
            ))}
          </select>
          {present && <Settings request={present.request} other={request} />}
        </div>
        <div>
          <h2 class="eyebrow">
            <span class="swatch" data-side="after" /> This plan
          </h2>
          <div class="actions">
            <button type="button" class="button" onClick={() => choose({ title: "Pinned plan", request })}>
              Pin as baseline
            </button>
            <button
              type="button"
              class="button"
              title="Open the baseline, and compare it with this plan"
              onClick={exchange}
            >
              Swap
            </button>
          </div>
          {present && <Settings request={request} other={present.request} />}
        </div>
      </div>
      <LinkField onLoad={choose} />
    </section>
  );
}

function settingsOf(request: PlanRequest): string[] {
  const { workload, dims, shard, devices, strategies, hardware, dtype, quantization } = request;
  return [
    ...workloadWords({ workload }),
    ...(shard ?? []).map(([pattern, placement]) => `${pattern}  ${placement}`),
    ...(devices ?? []).map(([pattern, target]) => `${pattern} on ${target}`),
    ...(dims ?? []).map((size) => formatSizes([size])),
    ...(quantization ? [quantization === "none" ? "not quantised" : quantization] : []),
    ...[hardware, dtype, strategies].flatMap((it) => (it ? [typeof it === "string" ? it : JSON.stringify(it)] : [])),
  ];
}

/** A request's degrees or mesh, and the settings that the other lacks. */
function Settings({ request, other }: { request: PlanRequest; other: PlanRequest }) {
  const shared = new Set(settingsOf(other));
  const own = settingsOf(request).filter((setting) => !shared.has(setting) && setting !== "{}");
  return (
    <ul class="settings">
      <li class="muted">
        {formatDegrees(request.parallel ?? {}) || formatSizes(request.mesh ?? []) || "The program's mesh"} ·{" "}
        {count(request.shard?.length ?? 0, "rule")}
      </li>
      {own.slice(0, MAX_SHOWN_RULES).map((setting, index) => (
        <li key={index} title={setting}>
          <code>{setting}</code>
        </li>
      ))}
      {own.length > MAX_SHOWN_RULES && <li class="muted">and {own.length - MAX_SHOWN_RULES} more that differ</li>}
    </ul>
  );
}

/** Only the id of a pasted link is used: this server is asked for it, whatever host the link names. */
function LinkField({ onLoad }: { onLoad: (baseline: Baseline) => void }) {
  const [text, setText] = useState("");
  const [problem, setProblem] = useState("");
  const [isBusy, setBusy] = useState(false);
  useLoading(isBusy);

  async function load(event: Event) {
    event.preventDefault();
    const id = text.trim().match(/(?:^|\/s\/)([\w-]+)\/?(?:[?#].*)?$/)?.[1];
    if (!id) return setProblem("That is not a link from Share, which ends in /s/ and an id.");
    setBusy(true);
    try {
      const { request } = await api.link(id);
      onLoad({ title: `Link ${id}`, request });
      setText("");
      setProblem("");
    } catch (error) {
      setProblem(Problem.from(error).message);
    }
    setBusy(false);
  }

  return (
    <form class="link-field" onSubmit={load}>
      <input
        aria-label="Link to a baseline"
        placeholder="Or paste a shared link"
        value={text}
        onInput={(event) => setText(event.currentTarget.value)}
      />
      <button type="submit" class="button">
        Use link
      </button>
      {problem && (
        <p class="bad" role="alert">
          {problem}
        </p>
      )}
    </form>
  );
}
