/* hutch serve. */
#include <stdio.h>

#include "base/cancel.h"
#include "base/clock.h"
#include "base/env.h"
#include "base/io.h"
#include "base/thread.h"
#include "cli/cli.h"
#include "cli/common_flags.h"
#include "cli/interrupt.h"
#include "cli/listen_flags.h"
#include "cli/remote_flags.h"
#include "server/authority.h"
#include "server/caller.h"
#include "server/deadlines.h"
#include "server/dialect.h"
#include "server/forwards.h"
#include "server/ledger.h"
#include "server/maintenance.h"
#include "server/previews.h"
#include "server/report.h"
#include "server/server.h"
#include "wire/host_name.h"

enum {
    WANTED_FDS = 1 << 16 /* a command takes about a dozen */
};

#define HTTP1 "\10http/1.1"

struct serve_flags {
    const char *listen;
    struct listen_flags tls;
    const char *image;
    struct strv templates;
    const char *preview_listen, *preview_certificate, *preview_key, *zone;
    uint16_t ports[2];
    uint64_t grace_ms;
    struct quota quota;
    struct common_flags common;
};

#define AT(member) offsetof(struct serve_flags, member)

static hutch_status take_template(void *field, const char *value, hutch_error **err)
{
    size_t length = strspn(value, "abcdefghijklmnopqrstuvwxyz0123456789-_");
    if (length == 0 || value[length] != '=' || !value[length + 1])
        return error_explain(err, HUTCH_ERR_INVALID, "write it like base=python:3.13",
                             "'%s' is not NAME=IMAGE", value);
    env_put(field, value);
    return strv_check(field, err);
}

static const struct flag server_flag_table[] = {
    {"listen", "ADDR", "HOST:PORT, or PORT on 127.0.0.1 (default: 9443)", NULL, AT(listen), 0},
    {"image", "NAME", "the image of machines that name none (default: the provider's)", NULL,
     AT(image), 0},
    {"template", "NAME=IMAGE", "the image of one of E2B's templates, such as base; repeatable",
     take_template, AT(templates), 0},
    {"grace", "DURATION", "how long a stop waits for calls (default: 30s)", take_duration,
     AT(grace_ms), 0},
    {0},
};

/* The port that `text` starts with, or 0. */
static uint16_t read_port(const char *text, char **rest)
{
    unsigned long port = strtoul(text, rest, 10);
    return strspn(text, "0123456789") && port <= UINT16_MAX ? (uint16_t)port : 0;
}

static hutch_status take_ports(void *field, const char *value, hutch_error **err)
{
    uint16_t *ports = field;
    char *rest;
    if ((ports[0] = read_port(value, &rest)) && *rest == '-' &&
        (ports[1] = read_port(rest + 1, &rest)) >= ports[0] && !*rest)
        return HUTCH_OK;
    return error_explain(err, HUTCH_ERR_INVALID, "write it like 20000-20999",
                         "'%s' is not a range of ports", value);
}

static const struct flag preview_flag_table[] = {
    {"zone", "NAME[:PORT]", "visitors go to MACHINE.NAME (default: localhost)", NULL, AT(zone), 0},
    {"preview-listen", "ADDR", "where to serve them (default: the port after --listen's)", NULL,
     AT(preview_listen), 0},
    {"preview-cert", "FILE",
     "a certificate for *.NAME (default: from an authority that hutch makes)", NULL,
     AT(preview_certificate), 0},
    {"preview-key", "FILE", "its key", NULL, AT(preview_key), 0},
    {"ports", "FIRST-LAST", "the host's ports to use for exposed ones (default: 20000-29999)",
     take_ports, AT(ports), 0},
    {0},
};

static const struct flag quota_flag_table[] = {
    {"max-machines", "N", "machines, in any state (default: 100)", take_count, AT(quota.machines),
     0},
    {"max-cpus", "N", "CPUs of one machine (default: 8)", take_count, AT(quota.cpus), 0},
    {"max-memory", "SIZE", "memory of one machine (default: 32G)", take_size,
     AT(quota.memory_bytes), 0},
    {"disk-size", "SIZE", "room for one machine's own files (default: 100G)", take_size,
     AT(quota.own_bytes), 0},
    {"max-snapshots", "N", "snapshots, and as many checkpoints and disks (default: 100)",
     take_count, AT(quota.snapshots), 0},
    {"max-disks-size", "SIZE", "size of all disks together (default: 100G)", take_size,
     AT(quota.disk_bytes), 0},
    {0},
};

/* What lasts while it serves. */
struct service {
    const struct serve_flags *flags;
    struct httpd_listener api, previews;
    struct tls *api_tls, *preview_tls;
    char *authority_file;
    char zone[HOST_NAME_SIZE], access_domain[HOST_NAME_SIZE + 8];
    hutch_cancel *finished;
    struct thread maintenance, preview_thread, deadlines;
};

static void service_done(struct service *service)
{
    hutch_cancel_trigger(server.draining);
    hutch_cancel_trigger(service->finished);
    thread_join(&service->maintenance);
    thread_join(&service->preview_thread);
    for (size_t i = 0; dialects[i]; i++)
        if (dialects[i]->stop)
            dialects[i]->stop();
    deadlines_stop(&service->deadlines);
    forwards_done();
    httpd_listener_done(&service->api);
    httpd_listener_done(&service->previews);
    tls_free(service->api_tls);
    tls_free(service->preview_tls);
    authority_close();
    ledger_close();
    free(service->authority_file);
    hutch_cancel_free(service->finished);
}

static void *run_maintenance(void *payload)
{
    struct service *service = payload;
    maintenance_run(service->flags->grace_ms);
    hutch_cancel_trigger(service->finished);
    return NULL;
}

static void *run_previews(void *payload)
{
    struct service *service = payload;
    hutch_error *err = NULL;
    if (previews_serve(&service->previews, service->finished, &err) != HUTCH_OK)
        report_failure("visit", &err);
    return NULL;
}

static hutch_status listen_for_previews(struct service *service, hutch_error **err)
{
    const struct serve_flags *flags = service->flags;
    const char *colon = strrchr(flags->listen, ':');
    bool is_any = strtoul(colon ? colon + 1 : flags->listen, NULL, 10) == 0;
    if (flags->preview_listen)
        return httpd_listen(flags->preview_listen, service->preview_tls, &service->previews, err);
    hutch_status status = httpd_listen_beside(&service->api, is_any ? 0 : service->api.port + 1,
                                              service->preview_tls, &service->previews, err);
    return status ? error_hint(err, status, "previews need a port too: give --preview-listen")
                  : HUTCH_OK;
}

static hutch_status open_previews(struct service *service, hutch_error **err)
{
    const struct serve_flags *flags = service->flags;
    size_t size = strcspn(flags->zone, ":");
    char *rest = "";
    uint16_t port = flags->zone[size] ? read_port(flags->zone + size + 1, &rest) : 0;
    if (!host_name_tidy(flags->zone, size, service->zone) || *rest || (flags->zone[size] && !port))
        return error_explain(err, HUTCH_ERR_INVALID, "give a name such as boxes.example.com",
                             "'%s' cannot be a zone", flags->zone);

    TRY(read_server_tls(flags->preview_certificate, flags->preview_key, HTTP1,
                        &service->preview_tls, err));
    if (!service->preview_tls)
        TRY(authority_open(HTTP1, &service->preview_tls, &service->authority_file, err));
    TRY(listen_for_previews(service, err));
    port = port ?: service->previews.port;
    snprintf(service->access_domain, sizeof(service->access_domain), port == 443 ? "%s" : "%s:%u",
             service->zone, port);
    forwards_init(&service->previews, flags->ports[0], flags->ports[1]);
    forwards_restore();
    return HUTCH_OK;
}

static hutch_status serve(const struct serve_flags *flags, hutch_error **err)
{
    AUTO(service_done)
    struct service service = {flags, HTTPD_LISTENER_INIT, HTTPD_LISTENER_INIT};
    server = (struct server){flags->common.provider, flags->image, service.zone,
                             service.access_domain,  flags->quota, clock_wall()};
    io_raise_file_limit(WANTED_FDS); /* the usual one leaves room for only 256 connections */
    TRY(listen_flags_open(&flags->tls, flags->listen, "\2h2" HTTP1, &service.api_tls, &service.api,
                          err));
    server.url = service.api.url;
    server.templates = strv_list(&flags->templates);
    TRY(ledger_open(server.provider, err));
    TRY(open_previews(&service, err));
    TRY(hutch_cancel_new(&service.finished, err));
    TRY(interrupt_catch(&server.draining, err));
    TRY(deadlines_start(&service.deadlines, err));

    report_log("started",
               json_pack("{ss ss ss ss so*}", "version", hutch_version(), "provider",
                         hutch_provider_name(server.provider), "url", service.api.url, "previews",
                         service.previews.url, "authority",
                         service.authority_file ? json_text(service.authority_file) : NULL));
    TRY(cli_print_line(service.api.url, err));
    for (size_t i = 0; dialects[i]; i++)
        if (dialects[i]->start)
            TRY(dialects[i]->start(err));
    TRY(thread_start(&service.maintenance, run_maintenance, &service, err));
    TRY(thread_start(&service.preview_thread, run_previews, &service, err));
    return callers_serve(&service.api, service.finished, err);
}

static void serve_flags_done(struct serve_flags *flags)
{
    strv_done(&flags->templates);
}

static int serve_main(const struct command *self, char **argv)
{
    AUTO(serve_flags_done)
    struct serve_flags flags = {
        .listen = "9443",
        .zone = "localhost",
        .ports = {20000, 29999},
        .grace_ms = 30000,
        .quota = {.machines = 100,
                  .cpus = 8,
                  .memory_bytes = 32ULL << 30,
                  .snapshots = 100,
                  .disk_bytes = 100ULL << 30},
        .common = COMMON_FLAGS_INIT,
    };
    const struct flag_group groups[] = {{"The server", server_flag_table, &flags},
                                        LISTEN_FLAG_GROUP(&flags.tls),
                                        {"Previews", preview_flag_table, &flags},
                                        {"What each owner may have", quota_flag_table, &flags},
                                        PROVIDER_FLAG_GROUP(&flags.common),
                                        {0}};
    AUTO(args_done) struct args args = {0};
    if (!args_read(self, argv, groups, (struct args_shape){0, 0}, &args))
        return args.help ? 0 : EXIT_USAGE;

    hutch_error *err = NULL;
    hutch_status status = serve(&flags, &err);
    return status == HUTCH_ERR_INVALID ? cli_fail_usage(self, err, EXIT_USAGE)
                                       : cli_finish(status, &err);
}

const struct command serve_command = {
    .name = "serve",
    .usage = "[FLAGS]",
    .summary = "Serve machines to the SDKs of E2B and boxd, and to other hosts",
    .details =
        "Prints its URL once it takes calls, and logs JSON on stderr. Machines outlive it.\n\n"
        "  eval \"$(hutch key create me --for e2b --env)\"    # or --for boxd\n"
        "  hutch serve",
    .main = serve_main,
};
