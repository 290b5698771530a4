/** The request and the plan. `npm run types` generates the schemas from the Python classes that write them. */

import type { components } from "./schema";

export type Schemas = components["schemas"];

export type Pairs<Value> = readonly (readonly [string, Value])[];

/** The page leaves a field out where the server would also take null. */
type Sent<Document> = { [Field in keyof Document]?: NonNullable<Document[Field]> };

/** A document with some fields in the page's own form. Each of them must be a field of the document. */
export type With<
  Document,
  Fields extends { [Field in keyof Fields]: Field extends keyof Document ? unknown : never },
> = Omit<Document, keyof Fields> & Fields;

export type Program = Sent<Schemas["ProgramSource"]>;

/** A request with its ordered fields as pairs. Fields that the page does not edit ride along untouched. */
export type PlanRequest = With<
  Sent<Schemas["Request"]>,
  {
    program: Program;
    dims?: Pairs<number>;
    mesh?: Pairs<number>;
    shard?: Pairs<string>;
    devices?: Pairs<string>;
    workload?: Workload | Workload["kind"];
    dtype?: string;
    quantization?: string;
    engine?: string;
    loader?: string;
  }
>;

export type Example = With<Schemas["Example"], { request: PlanRequest }>;
export type PlanDocument = With<Schemas["Plan"], { hardware: Required<Schemas["Hardware"]> }>;
export type TensorDocument = Schemas["Tensor"];
export type AxisGroup = Schemas["AxisGroup"];
export type Mesh = Schemas["Mesh"];
export type Move = Schemas["Move"];
export type Load = Schemas["Load"];
export type Parallel = Schemas["Parallel"];
export type Workload = Schemas["Workload"];
export type Phase = TensorDocument["phase"];
export type Remedy = Schemas["Remedy"];
export type Preset = Schemas["Preset"];
export type Model = Schemas["Model"];
export type Totals = Schemas["Totals"];
/** The totals that are numbers. */
export type Amount = Exclude<keyof Totals, "memory" | "fits">;
export type Explanation = Schemas["Explanation"];
export type AxisExplanation = Schemas["AxisExplanation"];
export type Holdings = Schemas["Holdings"];
export type Shard = Schemas["Shard"];
export type Range = Shard["ranges"][number][number];
export type Pass = Schemas["Snapshot"];
export type ExpertGroup = Schemas["ExpertGroup"];
