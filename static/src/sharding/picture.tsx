/** The Sharding view as plain SVG: a tensor's grid beside the mesh's, what each device holds, and the collectives. */

import { formatBytes, formatRuns, formatShape, moveTitle } from "../format";
import type { Block, Picture } from "../pictures/file";
import { CHARACTER_WIDTH, fitted } from "../pictures/measures";
import { tableBlock } from "../pictures/table";
import { foldMoves } from "../plan/families";
import type { Plan } from "../plan/plan";
import { layOut } from "./layout";
import { DEVICE_HUES, drawnExtent, formatRanges, type Holding, isEmpty, type Side } from "./pieces";
import { notesOn, ShardShapes, type Shown } from "./ShardShapes";

const ROOM = { width: 760, height: 420 };
const GAP = 20;
const NAME_WIDTH = 400;
const MAX_LISTED_DEVICES = 4;

/** `facts` is a line about what is shown. */
export function shardingPicture(shown: Shown, facts: string): Picture {
  const { plan, tensor, sides, axes } = shown;
  const extent = drawnExtent(sides, tensor.shape);
  const layout = layOut(sides, extent, axes, ROOM.width, ROOM.height);
  const blocks: Block[] = [
    { shapes: <text y={4}>{facts}</text>, width: facts.length * CHARACTER_WIDTH, height: 0 },
    { ...layout, shapes: <ShardShapes {...shown} {...{ extent, layout }} id="shards" lit={[]} /> },
    ...sides.map(holdingsTable),
    ...(plan.moves.length > 0 ? [movesTable(plan)] : []),
  ];
  const topOf = (index: number) => blocks.slice(0, index).reduce((sum, { height }) => sum + height + GAP, 0);
  const isRepeating = sides.some((side) => holdersOf(side).length > DEVICE_HUES);
  return {
    title: `Sharding of ${fitted(tensor.name, NAME_WIDTH)}`,
    shapes: blocks.map(({ shapes }, index) => (
      <g key={index} transform={`translate(0 ${topOf(index)})`}>
        {shapes}
      </g>
    )),
    width: Math.max(...blocks.map(({ width }) => width)),
    height: topOf(blocks.length) - GAP,
    notes: [
      isRepeating ? `Colours repeat after ${DEVICE_HUES} parts.` : "Devices of one colour hold the same part.",
      ...notesOn(layout, axes, extent, tensor.shape),
    ],
  };
}

/** Each distinct shard, with the devices that hold it. */
function holdersOf({ shards }: Side): { shard: Holding; devices: number[] }[] {
  const holders = new Map<string, { shard: Holding; devices: number[] }>();
  for (const shard of shards) {
    const key = JSON.stringify(shard.ranges);
    holders.set(key, { shard, devices: [...(holders.get(key)?.devices ?? []), shard.device] });
  }
  return [...holders.values()];
}

function holdingsTable(side: Side): Block {
  const rows = holdersOf(side).map(({ shard, devices }) => {
    const runs = formatRuns(devices).split(", ");
    return [
      (runs.length > MAX_LISTED_DEVICES ? [...runs.slice(0, 2), "…", runs.at(-1)] : runs).join(", "),
      isEmpty(shard) ? "nothing" : `[${shard.ranges.map((ranges) => formatRanges(ranges)).join(", ")}]`,
      formatShape(shard.local_shape),
    ];
  });
  return tableBlock([side.title ? `${side.title}: devices` : "Devices", "Hold", "Local shape"], rows);
}

/** A row for each collective, with those of every layer as one and the most bytes first. */
function movesTable(plan: Plan): Block {
  const rows = foldMoves(plan, plan.moves)
    .map((family) => ({ ...family, sent: family.first.sent_bytes * family.members.length }))
    .sort((a, b) => b.sent - a.sent)
    .map(({ name, first, members, sent }) => [
      moveTitle(first) + (members.length > 1 ? ` ×${members.length}` : ""),
      fitted(name, NAME_WIDTH),
      first.before,
      first.after,
      formatBytes(sent),
    ]);
  return tableBlock(["Collective", "Tensor", "Before", "After", "Sent"], rows);
}
