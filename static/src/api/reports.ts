/** What jobs and listings report. */

import type { Parallel, PlanRequest, Schemas, With } from "./documents";

export type DeviceCost = Schemas["DeviceCost"];
export type KernelTime = Schemas["KernelTime"];
export type Attached = Schemas["Devices"];
type Code = Partial<Record<"loops" | "schedule" | "llvm" | "asm" | "report", string>>;
export type Kernel = With<Schemas["Kernel"], { code: Code }>;
export type Trace = NonNullable<Kernel["trace"]>;
export type Timing = Schemas["Timing"];
export type Timings = Schemas["Timings"];
export type TunedKernel = Schemas["TunedKernel"];
export type TuningStage = Schemas["TuningStage"];
export type TuningReport = Schemas["TuningReport"];
export type RunOutput = Schemas["Output"];
export type RunReport = Schemas["RunReport"];
export type FoundPlan = Schemas["FoundPlan"];
export type SearchReport = Schemas["SearchReport"];
export type FoundLayout = Schemas["FoundLayout"];
export type LayoutsReport = Schemas["LayoutsReport"];
export type CalibrationReport = Schemas["CalibrationReport"];
export type FittedProfile = Schemas["FittedProfile"];
export type ExportPreview = Schemas["ExportPreview"];
export type LaunchCheck = With<
  Schemas["LaunchCheck"],
  { nearest: With<Schemas["NearestLayout"], { parallel: Parallel }> | null }
>;
/** Its request lacks a `program` if the command names no model. */
export type LaunchReading = With<Schemas["LaunchReading"], { request: PlanRequest }>;
export type Remedies = Schemas["Remedies"];
export type Serving = Schemas["Serving"];
export type Generation = Schemas["Generation"];
export type Comparison = Schemas["Comparison"];

export type JobKind = Schemas["Job"]["kind"];
export type Job<Result = unknown> = With<
  Required<Omit<Schemas["Job"], "kind">>,
  { result: Result | null; stage: string | null }
>;
export type RunJob = Job<RunReport>;
export type TimingJob = Job<Timings>;
export type TuningJob = Job<TuningReport>;
