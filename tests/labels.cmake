# Every suite runs once, as the caller. Root runs the suites below again as ordinary users, which
# tests/support/as-user makes: `delegated` has subordinate ids and a cgroup, and `bare` has neither.

# What these check depends on the id map: who owns a file, who may read it, and what may be mounted.
set(ids_users delegated bare)
set(ids_suites
    api/changes api/conformance api/files api/git api/keys api/review api/sandbox
    cli/call cli/commands cli/commits cli/cp cli/credentials cli/file_calls cli/keys
    cli/crashes cli/debian cli/disks cli/doctor cli/exec cli/export cli/host_image cli/images cli/install
    cli/build cli/ignored cli/merge
    cli/isolation cli/jail cli/limits cli/loopback cli/machines cli/nesting
    cli/net_credentials cli/net_egress cli/net_previews cli/net_programs cli/owners cli/picture cli/renames
    cli/net_coding_agents
    cli/e2b
    cli/proc cli/released cli/rescue cli/resources cli/review cli/run cli/snapshots cli/space
    cli/spares cli/store
    cli/sudo cli/sync cli/top cli/update cli/upgrade cli/work cli/work_projects cli/workloads demo)

# These pause, limit or kill, which hutch does by other means where it has no cgroup.
set(cgroups_users bare)
set(cgroups_suites
    api/exec api/handles api/process api/routes api/terminal
    cli/boxd cli/deltas cli/mcp cli/mcp_models cli/memory cli/misbehaving cli/net_sandbox_runner cli/node_sandbox cli/sdk
    cli/python cli/services cli/folders cli/shell cli/templates cli/timers)

# These run with spare boxes on, as users do, so that each guard is tested both in a spare and in a
# cold box. The rest have them off, since many count the store's folders and keepers. cli/spares and
# the faults choose for themselves.
set(spares_tests
    api/conformance:delegated api/exec api/handles api/net_boxes api/net_ephemeral api/sandbox:delegated
    cli/call:delegated cli/crashes cli/crashes:delegated cli/isolation:delegated cli/jail:delegated
    cli/limits:delegated cli/limits:bare cli/memory:bare cli/net_egress:delegated
    cli/net_credentials:delegated cli/net_guard_options cli/owners:delegated cli/resources:delegated cli/sudo:delegated
    cli/update:delegated cli/mcp cli/sdk)

# The gate's run under the sanitizers leaves these out. Their time goes to other people's programs,
# or to repeating calls that other suites make too.
set(unsanitized_suites
    api/runners cli/apply_races cli/chat cli/commits cli/deltas cli/disks cli/dockerfiles cli/drop_in
    cli/e2b cli/eval_science cli/interleaving cli/languages cli/net_coding_agents cli/net_inspect
    cli/net_profiles cli/net_python_sdk cli/net_trust cli/node_genkit cli/picture cli/python_install
    cli/review cli/sdk cli/snapshots cli/space cli/spares cli/sync cli/timers cli/tracing
    cli/work_projects cli/workloads)

# `make test` runs these, but the gate has no time to. Each also runs as another kind of user.
set(ungated_tests
    cli/e2b:bare cli/images:bare cli/picture:bare cli/review:bare cli/sdk:bare cli/snapshots:bare
    cli/spares:bare)

set(long_suites cli/drop_in
    cli/e2b cli/images cli/install cli/misbehaving cli/node_genkit cli/sdk cli/serve)
