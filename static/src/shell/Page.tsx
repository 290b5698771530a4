import { useEffect } from "preact/hooks";
import { AxesView } from "../axes/AxesView";
import { ChartsView } from "../charts/ChartsView";
import { CompareView } from "../compare/CompareView";
import { DevicesView } from "../devices/DevicesView";
import { CommandDialog } from "../export/CommandDialog";
import { ExportDialog } from "../export/ExportDialog";
import { FinderView } from "../finder/FinderView";
import { InvitationBar } from "../finder/layouts/Invitation";
import { GraphView } from "../graph/GraphView";
import { Inspector } from "../inspector/Inspector";
import { KernelsView } from "../kernels/KernelsView";
import { Awaited } from "../parts/Awaited";
import { PhaseSwitch } from "../parts/PhaseSwitch";
import { TabList } from "../parts/TabList";
import { PassesView } from "../passes/PassesView";
import { ProgramPane } from "../program/ProgramPane";
import { RunView } from "../run/RunView";
import { ShardingView } from "../sharding/ShardingView";
import { phase } from "../state/phase";
import { exampleList, opening, pane, plan, planning, request, tab } from "../state/store";
import { TABS } from "../state/view";
import { AxisMenu } from "./AxisMenu";
import { CalibrationDialog, isCalibrating } from "./CalibrationDialog";
import { DegreesBar } from "./DegreesBar";
import { DropTarget } from "./DropTarget";
import { Notices } from "./Notices";
import { Splitter } from "./Splitter";
import { onPageKey } from "./shortcuts";
import { TokenDialog } from "./Token";
import { TopBar } from "./TopBar";
import { TotalsBar } from "./TotalsBar";

const VIEWS = {
  graph: GraphView,
  axes: AxesView,
  sharding: ShardingView,
  devices: DevicesView,
  passes: PassesView,
  kernels: KernelsView,
  charts: ChartsView,
  compare: CompareView,
  find: FinderView,
};

const PHASED_TABS = ["graph", "axes", "devices"];

export function Page() {
  useEffect(() => {
    document.addEventListener("keydown", onPageKey);
    return () => document.removeEventListener("keydown", onPageKey);
  }, []);
  const leftPane = plan.value?.source === null ? "modules" : "program";
  const outdated = plan.value && !planning.current.value && (planning.problem.value ? "failed" : "pending");

  return (
    <>
      <TopBar />
      <InvitationBar />
      <DegreesBar key={opening.value} />
      <TabList label="Panes" class="pane-tabs" tabs={["program", "view", "inspector"]} current={pane} />
      <main data-pane={pane.value} data-outdated={outdated || undefined}>
        <ProgramPane key={opening.value} />
        <Splitter key={leftPane} pane={leftPane} direction={1} />
        <section class="pane view" aria-label="View">
          <TabList label="Views" class="view-tabs" tabs={TABS} current={tab} />
          {PHASED_TABS.includes(tab.value) && <PhaseSwitch />}
          <div class="view-body" role="tabpanel" aria-label={tab.value}>
            <CurrentView key={opening.value} />
          </div>
        </section>
        <Splitter pane="inspector" direction={-1} />
        <Inspector />
        <Notices />
        <AxisMenu />
      </main>
      <TotalsBar />
      <DropTarget />
      <ExportDialog />
      <CommandDialog />
      {isCalibrating.value && <CalibrationDialog />}
      <TokenDialog />
    </>
  );
}

function CurrentView() {
  if (tab.value === "run") return <RunView />;
  if (!request.value && exampleList.problem.value) return <Awaited source={exampleList} message="" />;
  if (!plan.value)
    return <p class="placeholder">{planning.problem.value ? "There is no plan to draw." : "Planning…"}</p>;
  const View = VIEWS[tab.value];
  return <View key={tab.value === "graph" || tab.value === "axes" ? `${tab.value} ${phase.value}` : tab.value} />;
}
