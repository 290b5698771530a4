import { BoxView } from "./BoxView";
import type { GroupBox } from "./boxes";
import type { Focus } from "./focus";
import type { Rect } from "./geometry";
import type { Scene } from "./placing";
import { Wires } from "./Wires";

export const overlaps = (a: Rect, b: Rect) =>
  a.x <= b.x + b.width && b.x <= a.x + a.width && a.y <= b.y + b.height && b.y <= a.y + a.height;

interface Props {
  scene: Scene;
  focus: Focus;
  /** Nothing outside this is drawn. */
  area: Rect;
  hasDetail: boolean;
  onToggle: (box: GroupBox) => void;
  onKeyboardFocus: (rect: Rect) => void;
}

/** The boxes and wires of one area of the graph. */
export function World({ scene, focus, area, ...shared }: Props) {
  return (
    <>
      <svg class="wires" aria-hidden="true">
        <Wires scene={scene} isLit={focus.isLit} top={area.y} bottom={area.y + area.height} />
      </svg>
      {scene.placed
        .filter(({ rect }) => overlaps(rect, area))
        .map((placed) => (
          <BoxView key={placed.box.id} {...placed} {...shared} plan={scene.plan} isDim={focus.isDim(placed.box)} />
        ))}
    </>
  );
}
