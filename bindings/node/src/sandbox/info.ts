// The library's reports. Times are milliseconds since 1970.
import type { Mount } from './options.js';

export type Capability =
  | 'pause'
  | 'snapshot'
  | 'terminal'
  | 'network-policy'
  | 'size'
  | 'exact-keys'
  | 'disks'
  | 'stop'
  | 'change-disks';

export type Labels = Record<string, string>;

export interface SandboxInfo {
  id: string;
  name: string | null;
  key?: string;
  provider: string;
  state: 'running' | 'paused' | 'stopped';
  createdAt: number;
  expiresAt: number | null;
  idleTimeoutMs: number | null;
  labels: Labels;
  image: string;
  user: string;
  /** Where commands and relative paths start. */
  cwd: string;
  cpus: number;
  memoryBytes: number | null;
  pids: number | null;
  diskBytes: number | null;
  network: 'none' | 'all' | 'list';
  allow: string[];
  sudo: boolean;
  nested: boolean;
  flat: boolean;
  mounts: Required<Mount>[];
  volumes: { disk: string; name: string; path: string; mode: 'ro' | 'rw'; bytes: number }[];
  env: Record<string, string>;
  /** Each value is [REDACTED]. */
  secrets: Record<string, string>;
  /** The hosts of each. */
  credentials: Record<string, string[]>;
}

/** What a sandbox uses, as the host sees it. Null is not known. Totals count from its start. */
export interface Stats {
  /** Over the last few seconds. One CPU is 100. */
  cpuPercent: number | null;
  cpuMs: number | null;
  /** Less the cache of files. */
  memoryBytes: number | null;
  /** What counts towards its disk size. */
  diskBytes: number | null;
  processes: number | null;
  threads: number | null;
  receivedBytes: number | null;
  sentBytes: number | null;
}

export interface SandboxStats extends SandboxInfo {
  stats: Stats;
}

export interface Inspection extends SandboxStats {
  /** It has a call in progress or a live background process. */
  busy: boolean;
  keeperPid: number | null;
  /** How each is enforced on this host. */
  guards: { name: string; state: string; detail: string | null; remedy: string | null }[];
}

/** @internal The library's report has null for no key. */
export function toInfo<T extends SandboxInfo>(report: T): T {
  if (!report.key) delete report.key;
  return report;
}

/** As one handle has counted them. */
export interface Usage extends Record<string, number> {
  createdAt: number;
  runningMs: number;
  commands: number;
  bytesOut: number;
}

export interface NetworkLogEntry {
  host: string;
  port: number | null;
  allowed: boolean;
  /** Why it was denied. */
  reason: string | null;
  /** The name of the credential that it was sent with, or asked for. */
  credential: string | null;
  /** For a request to a credential's host: its method and path. */
  request: string | null;
  count: number;
  lastAt: number;
  /** The entry that would allow what was denied, unless that is private. */
  suggestion: string | null;
}

export interface SnapshotInfo {
  id: string;
  name: string | null;
  /** The sandbox that it was taken of. */
  box: string | null;
  boxName: string | null;
  image: string;
  createdAt: number;
  expiresAt: number | null;
  bytes: number;
}

export interface DiskInfo {
  id: string;
  name: string;
  bytes: number;
  createdAt: number;
  /** Where it is attached. */
  box: string | null;
  boxName: string | null;
  path: string | null;
  mode: 'ro' | 'rw' | null;
  /** Several sandboxes may have it, of which `box` is one. */
  shared: boolean;
}
