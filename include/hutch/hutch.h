/* hutch runs code you do not trust in an isolated box, and calls it as if it were local. */
#ifndef HUTCH_HUTCH_H
#define HUTCH_HUTCH_H

#include <hutch/action.h>
#include <hutch/agent.h>
#include <hutch/box.h>
#include <hutch/boxd.h>
#include <hutch/build.h>
#include <hutch/changes.h>
#include <hutch/check.h>
#include <hutch/command.h>
#include <hutch/common.h>
#include <hutch/container.h>
#include <hutch/custom_runner.h>
#include <hutch/detached.h>
#include <hutch/devcontainer.h>
#include <hutch/disk.h>
#include <hutch/eval.h>
#include <hutch/file_events.h>
#include <hutch/files.h>
#include <hutch/git.h>
#include <hutch/image.h>
#include <hutch/kubernetes.h>
#include <hutch/network.h>
#include <hutch/process.h>
#include <hutch/remote.h>
#include <hutch/review.h>
#include <hutch/runners.h>
#include <hutch/sandbox.h>
#include <hutch/snapshot.h>
#include <hutch/terminal.h>
#include <hutch/trace.h>
#include <hutch/work.h>

#endif
