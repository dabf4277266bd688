/* What E2B's API knows of a sandbox, and hutch's does not. It is a JSON object in the machine's
 * labels, so it lasts as long as the machine on any provider. This is a stored format.
 *
 *   hutch/api      "e2b"
 *   hutch/e2b      ID COUNT. It is no sandbox unless ID is the machine's name, so neither a fork
 *                  nor a renaming through another dialect makes one
 *   hutch/e2b.N    the object's text, in COUNT pieces from 0
 *
 * Times and durations are in milliseconds. A member that is missing is false, or empty.
 *
 *   template, alias      the id and the name of what it was made from
 *   ready                the words of that template's ready command, or {ports, within} to await
 *   metadata
 *   request              the hash of a create that had an Idempotency-Key
 *   startedAt            when it was made, or last resumed. Default: the machine's createdAt
 *   isStarting           it has yet to pass its first ready command
 *   timeout              as it was first given
 *   pausesAt             when it is to pause, or did. Without one, the machine has a lifetime
 *   killsAt              when it ends, if its machine's lifetime is fixed and so only a backstop
 *   autoPause, autoResume
 *   stopsOnTimeout       an automatic pause keeps only its files
 *   wasStopped           its last pause did
 *   retention            how long it may stay paused
 *
 *   egress, ingress      the members of its "network", as they were given
 *   fullRules            its header rules, if those of `egress` lack some that are not shown
 *   allowInternetAccess, volumeMounts    likewise */
#pragma once

#include "base/json.h"
#include "base/reserved.h"
#include "base/strv.h"

#define E2B_API_LABEL OWN_LABEL "api=e2b"
#define E2B_LABEL OWN_LABEL "e2b"

/* Adds the labels that store `record` for the sandbox `id`. */
hutch_status e2b_record_write(const char *id, const json_t *record, struct strv *labels,
                              hutch_error **err);
/* From an object of labels. NULL if they are not of the sandbox `id`, or for NULL of any. */
json_t *e2b_record_read(const char *id, const json_t *labels);
/* The same from a machine's info. */
json_t *e2b_record_of(const json_t *info);
