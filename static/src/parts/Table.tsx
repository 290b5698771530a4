import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import type { Family } from "../plan/families";
import { detail } from "../state/store";
import { fieldsOf, isText, type Selection } from "../state/view";
import { Name } from "./Name";
import { type Light, picks } from "./picking";
import { useArrowKeys } from "./useArrowKeys";

const PAGE_ROWS = 100;

export interface Column<Item> {
  /** Also its name in links. */
  title: string;
  cell: (family: Family<Item>) => ComponentChildren;
  sortBy: (family: Family<Item>) => string | number;
  /** `name` takes the spare width, `number` is right-aligned, and `extra` goes where the view is narrow. */
  class?: string;
}

type Order = { by: string; descending?: boolean } | null;

/** A table's sort order, kept in links under `key`. Null is program order. */
export const sortOrder = (key: string) => detail<Order>(key, null, (stored) => isText(fieldsOf(stored).by));

interface Props<Item> {
  label: string;
  families: Family<Item>[];
  columns: Column<Item>[];
  order: { value: Order };
  /** What a click on the row selects. Null if the plan has no such thing. */
  pick: (item: Item) => Selection | null;
  light: (item: Item) => Light;
  onPick?: (item: Item) => void;
  /** A line under the row. */
  note?: (item: Item) => ComponentChildren;
}

/** A sortable table with a row per family. */
export function Table<Item>(props: Props<Item>) {
  const { label, families, columns, order } = props;
  const [limit, setLimit] = useState(PAGE_ROWS);
  const sorted = columns.find(({ title }) => title === order.value?.by);
  const sign = order.value?.descending ? -1 : 1;
  const rows = sorted ? families.toSorted((a, b) => sign * compare(sorted.sortBy(a), sorted.sortBy(b))) : families;

  /** Numbers start with the largest. The third click goes back to program order. */
  function sort(column: Column<Item>) {
    const startsDescending = Boolean(column.class?.includes("number"));
    const isSecondClick = column === sorted && sign < 0 === startsDescending;
    order.value =
      column === sorted && !isSecondClick ? null : { by: column.title, descending: startsDescending !== isSecondClick };
  }

  return (
    <>
      <table class="data-table" aria-label={label} {...useArrowKeys<HTMLTableElement>()}>
        <thead>
          <tr>
            {columns.map((column) => (
              <th
                key={column.title}
                scope="col"
                class={column.class}
                aria-sort={column === sorted ? (sign < 0 ? "descending" : "ascending") : undefined}
              >
                <button type="button" onClick={() => sort(column)}>
                  {column.title}
                </button>
              </th>
            ))}
          </tr>
        </thead>
        {rows.slice(0, limit).map((family) => (
          <Row key={families.indexOf(family)} family={family} {...props} />
        ))}
      </table>
      {rows.length > limit && (
        <button type="button" class="button small more-rows" onClick={() => setLimit(4 * limit)}>
          Show more ({rows.length - limit} hidden)
        </button>
      )}
    </>
  );
}

const compare = (a: string | number, b: string | number) =>
  isText(a) ? a.localeCompare(String(b), "en", { numeric: true }) : a - Number(b);

function Row<Item>({ family, columns, pick, light, onPick, note }: Props<Item> & { family: Family<Item> }) {
  const selected = family.members.find((member) => light(member) === "selected");
  const item = selected ?? family.first;
  const picked = pick(item);
  const [first, ...rest] = columns;
  const body = useRef<HTMLTableSectionElement>(null);
  useEffect(() => {
    // Only a table that scrolls by itself follows the selection: one in a card would drag the whole view along.
    if (selected && body.current?.closest(".table-scroller")) body.current.scrollIntoView({ block: "nearest" });
  }, [selected]);
  return (
    <tbody
      ref={body}
      data-light={selected ? "selected" : family.members.map(light).find(Boolean)}
      data-picks={picked !== null}
      {...(picked && picks(picked))}
      onClickCapture={() => onPick?.(item)}
    >
      <tr>
        <td class={first?.class}>
          {picked ? (
            <button type="button" data-stop aria-current={Boolean(selected)}>
              {first?.cell(family)}
            </button>
          ) : (
            first?.cell(family)
          )}
        </td>
        {rest.map((column) => (
          <td key={column.title} class={column.class}>
            {column.cell(family)}
          </td>
        ))}
      </tr>
      {note && (
        <tr>
          <td class="row-note" colSpan={columns.length}>
            {note(item)}
          </td>
        </tr>
      )}
    </tbody>
  );
}

/** The column of tensor names, with the number of layers that a row stands for. */
export const tensorColumn = <Item,>(): Column<Item> => ({
  title: "Tensor",
  class: "name-cell",
  sortBy: ({ name }) => name,
  cell: ({ name, members }) => (
    <span class="folded-name" title={name}>
      <Name text={name} />
      {members.length > 1 && <span class="times">×{members.length}</span>}
    </span>
  ),
});

/** A column of amounts, each summed over its row's layers. */
export function sumColumn<Item>(
  title: string,
  amount: (item: Item) => number,
  format: (amount: number) => string,
  className = "number",
): Column<Item> {
  const sum = ({ members }: Family<Item>) => members.reduce((total, member) => total + amount(member), 0);
  return { title, class: className, sortBy: sum, cell: (family) => format(sum(family)) };
}
