/* `hutch serve`: machines over any provider, for many owners. A process is one server.
 *
 * This directory is the core, which knows no client protocol. Each protocol is a dialect, with a
 * directory of its own.
 *
 *   caller.c        the API's port; dispatch.c passes each request to its dialect (dialect.h)
 *   api_keys.c      API keys and tokens
 *   grants.c        tokens that give a key's rights over one thing
 *   api_call.c      the calls in progress; deadlines.c cancels the late ones
 *   machines.c      each owner's machines; create.c makes them within the quota
 *   resources.c     each owner's snapshots, checkpoints and disks, within the quota
 *   previews.c      HTTPS to machines, by routes.c, with certificates from authority.c
 *   forwards.c      exposed ports
 *   ledger.c        the server's own records; port_map.c keeps routes and exposed ports there
 *   report.c        logs and metrics
 *   maintenance.c   periodic work, and the wait for calls when the server stops */
#pragma once

#include <hutch/hutch.h>

/* What a client is told of a failure whose details are only for the operator. */
#define SERVER_OWN_FAULT "the server failed, and its log has the cause"
/* How the names of the server's own images start. They hold owners' files, so no client may name
 * one. No registry can have this name. */
#define SERVER_IMAGES "hutch.invalid/"

/* What each owner may have. */
struct quota {
    uint64_t machines;
    uint64_t cpus, memory_bytes; /* of one machine */
    uint64_t own_bytes;          /* of one machine's files; 0 for no limit */
    uint64_t snapshots;          /* and as many checkpoints, and disks */
    uint64_t disk_bytes;         /* of all disks */
};

/* Set before the first connection, and then constant. */
struct server {
    hutch_provider *provider;
    const char *image; /* for machines that name none */
    const char *zone;
    const char *access_domain; /* the zone, and the port of previews unless that is 443 */
    struct quota quota;
    uint64_t started_at;    /* in milliseconds since the epoch */
    hutch_cancel *draining; /* triggered once it takes no new call */
    const char *url;
    const char *const *templates; /* NAME=IMAGE: images that every owner knows by these names */
};

extern struct server server;

/* How much of a tidy host name comes before ".ZONE"; 0 for one that is not in the zone. */
size_t server_zone_prefix(const char *host);

/* Machines and routes are named by one label of a host name. `what` is such as "machine". */
hutch_status server_check_name(const char *name, const char *what, hutch_error **err);
hutch_status server_check_port(uint64_t port, hutch_error **err);
/* Whether `text` has 1 to 63 of a-z, 0-9 and, except at either end, `punctuation`. */
bool server_is_word(const char *text, const char *punctuation);
