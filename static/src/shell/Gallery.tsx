import type { ComponentChildren } from "preact";
import type { Example, Pairs } from "../api/documents";
import { formatSizes } from "../format";
import { Awaited } from "../parts/Awaited";
import { degreeSizes, formatDegrees } from "../plan/degrees";
import { HUE_COUNT } from "../plan/hues";
import { serves, trains } from "../plan/workload";
import { exampleList, examples, title } from "../state/store";

const MAX_DRAWN = 8;

interface Props {
  onChoose: (example: Example) => void;
  children: ComponentChildren;
}

/** The examples as cards, below the `children`: lessons first, then whole models. */
export function Gallery({ onChoose, children }: Props) {
  const isScript = ({ request }: Example) => request.program.source !== undefined;
  const shelves = [
    { heading: "Lessons", shown: examples.value.filter(isScript) },
    { heading: "Training", shown: examples.value.filter(({ request }) => trains(request)) },
    { heading: "Serving", shown: examples.value.filter(({ request }) => serves(request)) },
    {
      heading: "Models, with no download",
      shown: examples.value.filter((it) => !isScript(it) && !it.request.workload),
    },
  ];
  return (
    <section class="gallery">
      {children}
      {!exampleList.current.value && <Awaited source={exampleList} message="Fetching the examples…" />}
      {shelves
        .filter(({ shown }) => shown.length > 0)
        .flatMap(({ heading, shown }) => [
          <h2 key={heading}>{heading}</h2>,
          ...shown.map((example) => <Card key={example.name} example={example} onChoose={onChoose} />),
        ])}
    </section>
  );
}

function Card({ example, onChoose }: { example: Example; onChoose: (example: Example) => void }) {
  const mesh = example.request.mesh ?? degreeSizes(example.parallel ?? {});
  return (
    <button
      type="button"
      class="example"
      aria-current={example.title === title.value}
      onClick={() => onChoose(example)}
    >
      <MeshGlyph mesh={mesh} />
      <span class="example-title">
        <strong>{example.title}</strong>{" "}
        <code class="muted">{example.parallel ? formatDegrees(example.parallel) : formatSizes(mesh)}</code>
      </span>
      <span class="muted">{example.lesson.replaceAll("`", "")}</span>
    </button>
  );
}

/** A tile for each device: columns for the last mesh axis, and rows for the others. With no mesh, an outline. */
export function MeshGlyph({ mesh }: { mesh: Pairs<number> }) {
  const columns = Math.min(MAX_DRAWN, mesh.at(-1)?.[1] ?? 0);
  const rows = Math.min(
    MAX_DRAWN,
    mesh.slice(0, -1).reduce((product, [, size]) => product * size, 1),
  );
  return (
    <span class="mesh-glyph" style={`--columns: ${columns}`}>
      {Array.from({ length: rows * columns }, (_, device) => (
        <span key={device} data-hue={device % HUE_COUNT} />
      ))}
    </span>
  );
}
