import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { count, formatBytes, moveTitle, opNote } from "../format";
import { AxisChip } from "../parts/AxisChip";
import { Name } from "../parts/Name";
import { moveLight, picks, picksMove, tensorLight } from "../parts/picking";
import { useSize } from "../parts/useSize";
import { isSplit, type Plan } from "../plan/plan";
import { selectedGroup, selectedMoves, selection } from "../state/store";
import { buildMetro, type Lane, type MetroRow } from "./metro";
import { Tracks } from "./Tracks";
import { type Mark, traceOf } from "./trace";

const HEADER_HEIGHT = 46;
const ROW_HEIGHTS = { least: 28, most: 46 };
const OVERSCAN_ROWS = 10;
const MAX_LANE_STRETCH = 70;
const ARC_ROOM = 24;
/** What the label column takes besides the name: the op and the placement. */
const LABEL_EXTRAS = 150;

export function AxesView({ plan }: { plan: Plan }) {
  const scroller = useRef<HTMLDivElement>(null);
  const size = useSize(scroller);
  const [scrollTop, setScrollTop] = useState(0);
  const metro = useMemo(() => buildMetro(plan), [plan]);
  const trace = traceOf(metro);

  const longestLabel = useMemo(() => metro.rows.reduce((most, { label }) => Math.max(most, label.length), 0), [metro]);
  const lanesWidth = metro.lanes.reduce((sum, lane) => sum + lane.width, ARC_ROOM);
  const wantedLabelWidth = LABEL_EXTRAS + longestLabel * 7.3 + 20;
  const labelWidth = Math.min(wantedLabelWidth, Math.max(size.width - lanesWidth, Math.min(300, size.width * 0.45)));
  const stretch = Math.max(0, Math.min(MAX_LANE_STRETCH, (size.width - labelWidth - lanesWidth) / metro.lanes.length));
  const centres = new Map<Lane, number>();
  let right = labelWidth;
  for (const lane of metro.lanes) {
    centres.set(lane, right + (lane.width + stretch) / 2);
    right += lane.width + stretch;
  }

  const evenHeight = Math.floor((size.height - HEADER_HEIGHT) / (metro.rows.length + 1));
  const rowHeight = Math.max(ROW_HEIGHTS.least, Math.min(ROW_HEIGHTS.most, evenHeight));
  const topRow = Math.floor(scrollTop / rowHeight);
  const bottomRow = Math.ceil((scrollTop + size.height - HEADER_HEIGHT) / rowHeight);
  const first = Math.max(0, topRow - OVERSCAN_ROWS);
  const last = bottomRow + OVERSCAN_ROWS;

  const section = metro.rows.findLast((row, index) => index <= topRow && row.kind === "section");
  const selectedRow = metro.rowOf.get(selectedMoves.value[0] ?? selection.value?.tensor ?? "");
  useLayoutEffect(() => {
    if (selectedRow === undefined || !scroller.current || !size.height) return;
    if (selectedRow >= topRow && selectedRow < bottomRow - 1) return;
    scroller.current.scrollTop = selectedRow * rowHeight - size.height / 2;
    setScrollTop(scroller.current.scrollTop);
  }, [selection.value, size.height > 0]);

  return (
    <div class="axes-view" ref={scroller} onScroll={(event) => setScrollTop(event.currentTarget.scrollTop)}>
      <div
        class="metro"
        style={`--row-height: ${rowHeight}px; --label-width: ${labelWidth}px; --lanes-width: ${right - labelWidth}px; width: ${right + ARC_ROOM - 1}px`}
      >
        <div class="metro-header">
          <span class="metro-label">{section ? <Name text={section.label} /> : "Click an axis to trace it"}</span>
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
          <Tracks
            plan={plan}
            metro={metro}
            centres={centres}
            trace={trace}
            rowHeight={rowHeight}
            first={first}
            last={last}
          />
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

interface RowProps {
  plan: Plan;
  row: MetroRow;
  index: number;
  centres: Map<Lane, number>;
  mark?: Mark;
}

function Row({ plan, row, index, centres, mark }: RowProps) {
  const style = `top: calc(${index} * var(--row-height))`;
  if (row.kind === "section") {
    return (
      <div class="metro-row section" style={style}>
        <span class="metro-label">
          <Name text={row.label} />
        </span>
      </div>
    );
  }
  if (row.kind === "move") {
    const { move } = row;
    return (
      <div class="metro-row" style={style} data-light={moveLight(move)}>
        <span class="metro-label muted" title={move.tensor}>
          <Name text={row.label} />
          <span class="spacer" />
          <span class="placement" data-moves="true">
            {move.before} → {move.after}
          </span>
        </span>
        <button type="button" class="move" data-kind={move.kind} {...picksMove(move)}>
          <strong>{moveTitle(move)}</strong> <span class="note">{formatBytes(move.sent_bytes)}</span>
        </button>
      </div>
    );
  }
  const { tensor } = row;
  const isDim = selectedGroup.value !== null && !tensor.groups.includes(selectedGroup.value) && !mark;
  return (
    <div class="metro-row" style={style} data-light={tensorLight(tensor.name)}>
      <button
        type="button"
        class="metro-label"
        title={tensor.name}
        data-faint={isDim}
        {...picks({ tensor: tensor.name })}
      >
        <Name text={row.label} />
        <span class="spacer" />
        {mark ? (
          <span class="mark" data-kind={mark.kind} title={mark.detail}>
            {mark.text}
          </span>
        ) : (
          <span class="op">{opNote(tensor)}</span>
        )}
        <span class="placement" data-split={isSplit(tensor)}>
          {tensor.placement}
        </span>
      </button>
      {row.stations.map(({ line, axes }) => (
        <span key={line.group} class="station chips" style={`left: ${centres.get(line.lane)}px`}>
          {axes.map((axis) => (
            <AxisChip key={axis} plan={plan} tensor={tensor} axis={axis} />
          ))}
        </span>
      ))}
    </div>
  );
}
