import { effect, signal } from "@preact/signals";
import type { Pairs } from "../api/documents";
import { addressOf } from "../api/root";
import { ExportMenu } from "../export/ExportMenu";
import { HARDWARE_NAMES } from "../format";
import { Select } from "../parts/Select";
import { SearchBox } from "../search/SearchBox";
import { startRun } from "../state/running";
import { recall, remember } from "../state/storage";
import { editRequest, request } from "../state/store";
import { offerCalibration } from "./CalibrationDialog";
import { DimensionsMenu } from "./DimensionsMenu";
import { MeshMenu } from "./MeshMenu";
import { OpenMenu } from "./OpenMenu";
import { RunOptions } from "./RunOptions";
import { ShareButton } from "./ShareButton";
import { TokenMenu } from "./Token";
import { WorkloadMenu } from "./WorkloadMenu";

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
  const profiles: Pairs<string> = isCustom ? [["custom", "Custom"], ...HARDWARE_NAMES] : [...HARDWARE_NAMES];
  return (
    <header class="top-bar">
      <h1>
        <img src={addressOf("static/icon.svg")} alt="" width="20" height="20" />
        Axiscope
      </h1>
      <OpenMenu />
      <WorkloadMenu />
      <MeshMenu />
      <DimensionsMenu />
      <Select
        label="Hardware"
        options={[...profiles, ["calibrate", "Calibrate…"]]}
        value={isCustom ? "custom" : hardware}
        onChange={(hardware) => (hardware === "calibrate" ? offerCalibration() : editRequest({ hardware }))}
      />
      <SearchBox />
      <span class="spacer" />
      <Select isBare label="Theme" options={THEMES} value={theme.value} onChange={setTheme} />
      <TokenMenu />
      <ExportMenu />
      <ShareButton />
      <RunOptions />
      <button type="button" class="button primary" onClick={() => startRun()}>
        Run
      </button>
    </header>
  );
}
