import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { count, countMoves, formatShape, relativeName } from "../format";
import { Name } from "../parts/Name";
import { Placement } from "../parts/Placement";
import { picks, tensorLight } from "../parts/picking";
import { surroundsLayers } from "../plan/layers";
import type { Plan } from "../plan/plan";
import { isScope, isSplit, movesOf, type Scope, type Tensor, weightsOf } from "../plan/tensor";
import { phase } from "../state/phase";
import { hovered, plan, selectedTensor } from "../state/store";

/** Of a stack of equal layers, these first ones and the last are listed. */
const LISTED_LAYERS = 2;
const PHASE_NAMES = { forward: "forward pass", backward: "backward pass", update: "update" };

/** A model's scopes, with their weights and ops. */
export function ModuleTree({ plan }: { plan: Plan }) {
  return (
    <nav class="module-tree" aria-label="Modules">
      {plan.training && <p class="tree-phase muted">The {PHASE_NAMES[phase.value]}</p>}
      <Children scope={plan.root} depth={0} />
    </nav>
  );
}

function Children({ scope, depth }: { scope: Scope; depth: number }) {
  const ops = scope.children.filter((child): child is Tensor => !isScope(child));
  const rank = (child: Scope | Tensor) => (isScope(child) ? 1 : child.role === "activation" ? 2 : 0);
  const withInner = scope.children.flatMap((child): Scope["children"] =>
    isScope(child) ? [child] : [...child.inner, child],
  );
  const children = [...new Set([...weightsOf(ops), ...withInner])].sort((a, b) => rank(a) - rank(b));
  const [listsAll, setListsAll] = useState(false);
  const selected = selectedTensor.value?.scopes ?? [];
  const isListed = (child: Scope | Tensor) =>
    listsAll ||
    !isScope(child) ||
    (child.stack?.indexOf(child) ?? 0) < LISTED_LAYERS ||
    child === child.stack?.at(-1) ||
    selected.includes(child);
  const listed = children.filter(isListed);
  return (
    <ul style={`--depth: ${depth}`}>
      {listed.flatMap((child, index) => {
        if (!isScope(child)) return <Leaf key={`tensor ${child.name}`} tensor={child} scope={scope} />;
        const skipped = children.indexOf(child) - children.indexOf(listed[index - 1] ?? child) - 1;
        return [
          skipped > 0 && (
            <li key={`before ${child.name}`}>
              <button type="button" class="tree-row leaf text-button" onClick={() => setListsAll(true)}>
                {count(skipped, "more equal layer")}
              </button>
            </li>
          ),
          <Branch key={`scope ${child.name}`} scope={child} depth={depth} />,
        ];
      })}
    </ul>
  );
}

function Branch({ scope, depth }: { scope: Scope; depth: number }) {
  const holdsSelection = selectedTensor.value?.scopes.includes(scope) ?? false;
  const holdsHovered = plan.value?.tensors.get(hovered.value?.tensor ?? "")?.scopes.includes(scope);
  const [isOpen, setOpen] = useState(holdsSelection || surroundsLayers(scope));
  useLayoutEffect(() => {
    if (holdsSelection) setOpen(true);
  }, [holdsSelection, selectedTensor.value?.name]);
  const [weights, moves] = useMemo(() => [weightsOf(scope.tensors), scope.tensors.flatMap(movesOf)], [scope]);
  const split = weights.filter(isSplit).length;

  return (
    <li>
      <button
        type="button"
        class="tree-row branch"
        data-light={!isOpen && (holdsSelection || holdsHovered) ? "hovered" : undefined}
        aria-expanded={isOpen}
        onClick={() => setOpen(!isOpen)}
      >
        <span class="caret" />
        <Name text={scope.name} />
        <span class="spacer" />
        {!isOpen && moves.length > 0 && <span class="move-badge">{countMoves(moves)}</span>}
        {!isOpen && weights.length > 0 && (
          <span class="muted">{split ? `${split} of ${weights.length} split` : count(weights.length, "weight")}</span>
        )}
      </button>
      {isOpen && <Children scope={scope} depth={depth + 1} />}
    </li>
  );
}

function Leaf({ tensor, scope }: { tensor: Tensor; scope: Scope }) {
  const row = useRef<HTMLButtonElement>(null);
  const light = tensorLight(tensor.name);
  useLayoutEffect(() => {
    if (light === "selected") row.current?.scrollIntoView({ block: "nearest" });
  }, [light]);

  return (
    <li>
      <button
        type="button"
        ref={row}
        class="tree-row leaf"
        title={tensor.name}
        data-role={tensor.role}
        data-light={light}
        {...picks({ tensor: tensor.name })}
      >
        <Name text={relativeName(tensor.name, scope.path)} />
        <span class="spacer" />
        {movesOf(tensor).length > 0 && <span class="move-badge">{countMoves(movesOf(tensor))}</span>}
        <code class="muted">{formatShape(tensor.shape)}</code>
        <Placement text={tensor.placement} />
      </button>
    </li>
  );
}
