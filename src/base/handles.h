/* AUTO() for the public handles. */
#pragma once

#include <hutch/hutch.h>

#include "base/cleanup.h"

DEFINE_AUTO(hutch_sandbox *, hutch_sandbox_free)
DEFINE_AUTO(hutch_command *, hutch_command_free)
DEFINE_AUTO(hutch_result *, hutch_result_free)
DEFINE_AUTO(hutch_cell *, hutch_cell_free)
DEFINE_AUTO(hutch_process *, hutch_process_free)
DEFINE_AUTO(hutch_terminal *, hutch_terminal_free)
DEFINE_AUTO(hutch_listener *, hutch_listener_free)
DEFINE_AUTO(hutch_action *, hutch_action_free)
DEFINE_AUTO(hutch_chat *, hutch_chat_free)
