import { effect, signal } from "@preact/signals";
import type { Pairs } from "../api/documents";
import { HARDWARE_NAMES } from "../format";
import { startRun } from "../state/running";
import { recall, remember } from "../state/storage";
import { editRequest, request } from "../state/store";
import { DimensionsMenu } from "./DimensionsMenu";
import { MeshMenu } from "./MeshMenu";
import { OpenMenu } from "./OpenMenu";
import { ShareButton } from "./ShareButton";

const THEMES: Pairs<string> = [
  ["system", "System"],
  ["light", "Light"],
  ["dark", "Dark"],
];

const theme = signal(recall<string>("theme") ?? "system");
effect(() => {
  document.documentElement.dataset.theme = theme.value;
});

function setTheme(chosen: string): void {
  theme.value = chosen;
  remember("theme", chosen);
}

export function TopBar() {
  const hardware = request.value?.hardware ?? "h100";
  const isCustom = typeof hardware !== "string";
  return (
    <header class="top-bar">
      <h1>
        <img src="/static/icon.svg" alt="" width="20" height="20" />
        Axiscope
      </h1>
      <OpenMenu />
      <MeshMenu />
      <DimensionsMenu />
      <Choice
        label="Hardware"
        options={isCustom ? [["custom", "Custom"], ...HARDWARE_NAMES] : [...HARDWARE_NAMES]}
        value={isCustom ? "custom" : hardware}
        onChange={(hardware) => editRequest({ hardware })}
      />
      <span class="spacer" />
      <Choice label="Theme" options={THEMES} value={theme.value} onChange={setTheme} />
      <ShareButton />
      <button type="button" class="button primary" onClick={startRun}>
        Run
      </button>
    </header>
  );
}

interface ChoiceProps {
  label: string;
  options: Pairs<string>;
  value: string;
  onChange: (value: string) => void;
}

/** A native select, laid invisibly over a button so that it looks like its neighbours. */
function Choice({ label, options, value, onChange }: ChoiceProps) {
  return (
    <span class="button menu choice">
      <span class="muted">{label}</span>
      <span class="value">{new Map(options).get(value) ?? value}</span>
      <select aria-label={label} value={value} onChange={(event) => onChange(event.currentTarget.value)}>
        {options.map(([id, name]) => (
          <option key={id} value={id}>
            {name}
          </option>
        ))}
      </select>
    </span>
  );
}
