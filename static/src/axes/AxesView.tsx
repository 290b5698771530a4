import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { count } from "../format";
import { Name } from "../parts/Name";
import { picks } from "../parts/picking";
import { useSize } from "../parts/useSize";
import type { Plan } from "../plan/plan";
import { detailByPhase, shownPlan } from "../state/phase";
import { restoredSelection, selectedGroup, selectedMoves, selection } from "../state/store";
import { ARC_ROOM, geometryOf, HEADER_HEIGHT } from "./geometry";
import { metro, showsAllLayers } from "./map";
import { isFoldable, type Lane, type Metro } from "./metro";
import { Row } from "./Row";
import { Tracks } from "./Tracks";
import { traceOf } from "./trace";

const OVERSCAN_ROWS = 10;

/** How far the map is scrolled, in rows. */
const savedRow = detailByPhase<number | null>("axes.row", null, Number.isFinite);

export function AxesView() {
  return shownPlan.value && metro.value && <MetroMap plan={shownPlan.value} metro={metro.value} />;
}

function MetroMap({ plan, metro }: { plan: Plan; metro: Metro }) {
  const scroller = useRef<HTMLDivElement>(null);
  const size = useSize(scroller);
  const [scrollTop, setScrollTop] = useState(0);
  const geometry = useMemo(() => geometryOf(metro, size), [metro, size.width, size.height]);
  const canFold = useMemo(() => plan.root.tensors.some(({ scopes }) => scopes.some(isFoldable)), [plan]);
  const { labelWidth, right, stretch, centres, rowHeight } = geometry;
  const trace = traceOf(metro);

  const topRow = Math.floor(scrollTop / rowHeight);
  const bottomRow = Math.ceil((scrollTop + size.height - HEADER_HEIGHT) / rowHeight);
  const first = Math.max(0, topRow - OVERSCAN_ROWS);
  const last = bottomRow + OVERSCAN_ROWS;
  const section = metro.rows.findLast((row, index) => index <= topRow && row.kind === "section");

  function scrollTo(top: number) {
    scroller.current?.scrollTo({ top });
    setScrollTop(scroller.current?.scrollTop ?? 0);
  }

  const wasShown = useRef(false);
  useLayoutEffect(() => {
    if (!scroller.current || !size.height) return;
    const restored = wasShown.current ? null : savedRow.value;
    wasShown.current = true;
    if (restored !== null) scrollTo(restored * rowHeight);
    const row = metro.rowOf.get(selectedMoves.value[0] ?? selection.value?.tensor ?? "");
    if (row === undefined || (restored !== null && selection.value === restoredSelection.value)) return;
    const above = row * rowHeight - scroller.current.scrollTop;
    if (above < 0 || above > size.height - HEADER_HEIGHT - rowHeight) scrollTo(row * rowHeight - size.height / 2);
  }, [selection.value, size.height > 0, showsAllLayers.value]);

  function onScroll({ currentTarget }: Event) {
    const { scrollTop } = currentTarget as HTMLElement;
    setScrollTop(scrollTop);
    savedRow.value = scrollTop / rowHeight;
  }

  return (
    <div class="axes-view" ref={scroller} onScroll={onScroll}>
      <div
        class="metro"
        style={`--row-height: ${rowHeight}px; --label-width: ${labelWidth}px; --lanes-width: ${Math.min(right, size.width) - labelWidth}px; width: ${right + ARC_ROOM - 1}px`}
      >
        <div class="metro-header">
          <span class="metro-label">
            {section ? <Name text={section.label} /> : <span class="metro-hint">Click an axis to trace it</span>}
            <span class="spacer" />
            {canFold && (
              <button
                type="button"
                class="button small"
                aria-pressed={showsAllLayers.value}
                onClick={() => {
                  showsAllLayers.value = !showsAllLayers.value;
                }}
              >
                All layers
              </button>
            )}
          </span>
          {metro.lanes.map((lane, index) => (
            <LaneHeading
              key={index}
              plan={plan}
              lane={lane}
              width={lane.width + stretch}
              top={topRow}
              bottom={bottomRow}
            />
          ))}
        </div>
        <div class="metro-rows" style={`height: ${(metro.rows.length + 1) * rowHeight}px`}>
          <svg class="tracks" aria-hidden="true">
            <Tracks plan={plan} metro={metro} geometry={geometry} trace={trace} first={first} last={last} />
          </svg>
          {metro.rows.slice(first, last).map((row, offset) => (
            <Row
              key={first + offset}
              plan={plan}
              row={row}
              index={first + offset}
              centres={centres}
              mark={trace.marks.get(first + offset)}
            />
          ))}
        </div>
      </div>
    </div>
  );
}

interface HeadingProps {
  plan: Plan;
  lane: Lane;
  width: number;
  top: number;
  bottom: number;
}

/** Names the lane's line in view. Of several, that is the selected one, or else the topmost. */
function LaneHeading({ plan, lane, width, top, bottom }: HeadingProps) {
  const inView = lane.lines.filter(({ first, last }) => last >= top && first < bottom);
  const line = inView.find(({ group }) => group === selectedGroup.value) ?? inView[0];
  const group = line && plan.groups[line.group];
  const station = line?.stations.find(({ row }) => row >= top);
  if (!line || !group || !station) return <span style={`width: ${width}px`} />;
  const split = group.split_on.length ? `split on ${group.split_on.join(", ")}` : "";
  return (
    <button
      type="button"
      class="lane-heading"
      style={`width: ${width}px`}
      title={[group.name, `size ${group.size}`, count(group.axes, "axis", "axes"), split].filter(Boolean).join(", ")}
      data-hue={plan.hues[line.group]}
      {...picks({ tensor: station.tensor.name, axis: station.axes[0] })}
    >
      <strong>{group.name ?? group.size}</strong>
      <span class="muted">{split || count(group.axes, "axis", "axes")}</span>
    </button>
  );
}
