#include "keeper/network.h"

#include <signal.h>
#include <stdio.h>

#include "base/io.h"
#include "egress/inside.h"
#include "keeper/monitor.h"
#include "keeper/trust.h"
#include "protocol/keeper.h"
#include "store/layout.h"

#define NETWORK_OF(pointer, member) \
    ((struct network *)((char *)(pointer)-offsetof(struct network, member)))

static void on_egress_traffic(struct egress *egress)
{
    power_restart_idle_timer(NETWORK_OF(egress, egress)->power);
}

static void on_preview_traffic(struct previews *previews, enum side from)
{
    struct power *power = NETWORK_OF(previews, previews)->power;
    if (from == SIDE_CLIENT && power->paused) {
        power_resume(power, NULL);
        monitor_wake(); /* no checks ran during the pause */
    }
    power_restart_idle_timer(power);
}

struct dialling {
    uint16_t port;
    int fd;
};

static void dial_from_inside(void *payload)
{
    struct dialling *dialling = payload;
    dialling->fd = inside_dial(dialling->port);
}

static int dial(struct previews *previews, uint16_t port)
{
    const struct jail *jail = NETWORK_OF(previews, previews)->jail;
    struct dialling dialling = {port, -1};
    inside_call(jail->network, dial_from_inside, &dialling, NULL);
    return dialling.fd;
}

/* The box has already been forked, so it inherits neither setting. */
static void prepare_for_relays(void)
{
    io_raise_file_limit(UINT64_MAX);
    signal(SIGPIPE, SIG_IGN);
}

hutch_status network_start(struct network *network, struct event_base *loop,
                           struct machine *machine, struct power *power, hutch_error **err)
{
    static const struct preview_handlers handlers = {dial, on_preview_traffic};
    *network = (struct network){&machine->jail, power, RELAYS_INIT(loop)};
    snprintf(network->log_path, sizeof(network->log_path), "%s/" MACHINE_NETWORK_LOG,
             machine->folder.path);
    network->previews = (struct previews){&network->relays, &handlers};
    egress_init(&network->egress, &network->relays, network->log_path, on_egress_traffic);
    prepare_for_relays();
    TRY(jail_await_network(&machine->jail, err));
    return network_set_policy(network, machine->record, err);
}

hutch_status network_set_policy(struct network *network, struct message policy, hutch_error **err)
{
    return egress_set(&network->egress, network->jail->network, policy,
                      (const char *const *)environ, err);
}

hutch_status network_update(struct network *network, struct message request, hutch_error **err)
{
    AUTO(strv_done) struct strv variables = {0};
    message_list(request, KEEPER_TAG_VARIABLE, &variables);
    TRY(strv_check(&variables, err));
    if (!variables.count)
        return network_set_policy(network, request, err);
    return egress_set(&network->egress, network->jail->network, request, strv_list(&variables),
                      err);
}

hutch_status network_set_credentials(struct network *network, const struct machine *machine,
                                     struct message record, hutch_error **err)
{
    struct egress *egress = &network->egress;
    if (!message_has(record, RECORD_CREDENTIAL) && !egress->injection.credentials.size)
        return HUTCH_OK;
    AUTO(buffer_done) struct buffer authorities = {0};
    TRY(egress_set_credentials(egress, record, err));
    injection_put_certificates(&egress->injection, &authorities);
    return trust_write(machine, record, &authorities, err);
}

hutch_status network_dial(struct network *network, const struct frame *frame, int *out,
                          hutch_error **err)
{
    return previews_dial(&network->previews, (uint16_t)message_number(frame->body, KEEPER_TAG_PORT),
                         out, err);
}

void network_describe(const struct network *network, struct buffer *out)
{
    const struct egress *egress = &network->egress;
    size_t count = egress->own_policy.count;
    if (egress->policy.network == HUTCH_NETWORK_ALL)
        buffer_printf(out, "all but private addresses and the host's own%s", count ? ", and " : "");
    if (egress->policy.network == HUTCH_NETWORK_NONE)
        buffer_printf(out, "none: only the box's own loopback");
    else if (egress->policy.network == HUTCH_NETWORK_LIST || count)
        buffer_printf(out, "an allow list of %zu %s", count, count == 1 ? "entry" : "entries");
    if (policy_has_denial(&egress->policy))
        buffer_printf(out, ", which denies some addresses");
    if (egress->policy.network != HUTCH_NETWORK_NONE && egress->redirect.raw < 0)
        buffer_printf(out, "; connect() always succeeds, for want of nft_log or nfnetlink_log");
}

void network_done(struct network *network)
{
    if (!network->relays.loop)
        return;
    previews_done(&network->previews);
    egress_done(&network->egress);
    relays_done(&network->relays);
}
