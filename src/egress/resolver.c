/* A box's DNS server. A name that the policy does not allow gets NXDOMAIN, and is never sent
 * upstream. */
#include <string.h>
#include <utlist.h>

#include "base/clock.h"
#include "egress/egress.h"
#include "egress/inside.h"
#include "egress/lookup.h"
#include "wire/tcp.h"

enum {
    STREAM_PATIENCE_MS = 10000,
    PROXIED_PATIENCE_MS = 3000, /* programs wait 5 s */
    UNRESOLVED_PATIENCE_MS = 200,
};

#define DENIED_LOCAL_NAME "not found here, and a private name to the proxy"

/* A DNS client: one UDP query, or a TCP connection, which handles one query at a time. */
struct dns_client {
    struct egress *egress;
    struct dns_client *prev, *next;
    struct dns_query query;
    struct lookup *lookup;
    struct sockaddr_in from;
    int stream; /* or -1 */
    struct event *readable;
    char input[2 + DNS_MAX_DATAGRAM];
    size_t input_size;
};

static void dns_client_free(struct dns_client *client)
{
    DL_DELETE(client->egress->dns_clients, client);
    client->egress->dns_client_count--;
    lookup_free(client->lookup);
    event_clear(&client->readable);
    close_fd(&client->stream);
    free(client);
}

static struct dns_client *dns_client_new(struct egress *egress)
{
    struct dns_client *client = malloc(sizeof(*client));
    if (!client)
        return NULL;
    *client = (struct dns_client){egress, .stream = -1};
    DL_APPEND(egress->dns_clients, client);
    egress->dns_client_count++;
    return client;
}

static bool await_query(struct dns_client *client)
{
    struct timeval patience = clock_timeval(STREAM_PATIENCE_MS);
    return event_add(client->readable, &patience) == 0;
}

/* Empties `answer`, and may free the client. */
static void reply(struct dns_client *client, struct buffer *answer)
{
    bool is_stream = client->stream >= 0;
    if (!is_stream && answer->size > DNS_MAX_DATAGRAM) {
        buffer_truncate(answer, 0);
        dns_put_truncated(answer, &client->query);
    }
    uint16_t size = htons((uint16_t)answer->size);
    struct iovec parts[] = {{&size, is_stream ? sizeof(size) : 0}, {answer->data, answer->size}};
    struct msghdr message = {&client->from, is_stream ? 0 : sizeof(client->from), parts, 2};
    int fd = is_stream ? client->stream : client->egress->redirect.udp;
    bool goes_on = !answer->failed &&
                   sendmsg(fd, &message, MSG_NOSIGNAL) == (ssize_t)(sizeof(size) + answer->size) &&
                   is_stream && await_query(client);
    buffer_done(answer);
    lookup_free(TAKE_PTR(client->lookup));
    if (!goes_on)
        dns_client_free(client);
}

static void answer(struct dns_client *client, enum dns_code code, const uint32_t *addresses,
                   size_t count)
{
    struct buffer out = {0};
    dns_put_answer(&out, &client->query, code, addresses, client->query.type == DNS_A ? count : 0);
    reply(client, &out);
}

/* Programs query both A and AAAA for one attempt, so AAAA is not logged. */
static void deny(struct dns_client *client, enum dns_code code, const char *why)
{
    if (*client->query.name && client->query.type != DNS_AAAA)
        egress_log_add(&client->egress->log, client->query.name, 0, why);
    answer(client, code, NULL, 0);
}

/* Addresses that the box could never reach are left out, so that it learns nothing of the host's
 * network. */
static bool may_be_told(struct egress *egress, uint32_t address, const char *name)
{
    enum reach reach = egress_reach(egress, address, 0);
    return !inside_is_stand_in(address) &&
           (reach == REACH_BY_NAME || policy_admits(&egress->policy, reach, name, 0));
}

static void answer_addresses(struct dns_client *client, const uint32_t *found, size_t found_count)
{
    struct egress *egress = client->egress;
    uint32_t addresses[DNS_MAX_ADDRESSES];
    size_t count = 0;
    for (size_t i = 0; i < found_count; i++)
        if (may_be_told(egress, found[i], client->query.name) &&
            learned_add(&egress->learned, found[i], client->query.name))
            addresses[count++] = inside_from_host(found[i]);
    if (count)
        answer(client, DNS_OK, addresses, count);
    else
        deny(client, DNS_NO_SUCH_NAME, DENIED_PRIVATE);
}

static bool is_for_proxy(const struct dns_client *client)
{
    return client->query.type == DNS_A &&
           proxies_choose(&client->egress->proxies, client->query.name, 0, 0);
}

/* A proxy resolves a name for itself, so it gets none that is known or likely to lead to a closed
 * or denied address. Behind one, the host often cannot resolve outside names at all. */
static bool gets_stand_in(const struct dns_client *client, const struct lookup_result *result)
{
    struct egress *egress = client->egress;
    const char *name = client->query.name;
    if (!is_for_proxy(client))
        return false;
    for (size_t i = 0; i < result->count; i++)
        if (egress_is_closed(egress, result->addresses[i]) ||
            policy_denies(&egress->policy, result->addresses[i]))
            return false;
    return result->count || proxy_name_looks_public(name) ||
           policy_admits(&egress->policy, REACH_BY_PRIVATE_NAME, name, 0);
}

static void answer_stand_in(struct dns_client *client, uint32_t real)
{
    uint32_t address = learned_add_stand_in(&client->egress->learned, real, client->query.name);
    answer(client, address ? DNS_OK : DNS_FAILED, &address, address ? 1 : 0);
}

static void on_result(const struct lookup_result *result, void *payload)
{
    struct dns_client *client = payload;
    struct buffer out = {0};
    if (!policy_allows_name(&client->egress->policy, client->query.name, 0)) { /* policy changed */
        deny(client, DNS_NO_SUCH_NAME, DENIED_UNLISTED);
    } else if (gets_stand_in(client, result)) {
        answer_stand_in(client, result->count ? result->addresses[0] : 0);
    } else if (result->count) {
        answer_addresses(client, result->addresses, result->count);
    } else if (is_for_proxy(client)) {
        deny(client, DNS_NO_SUCH_NAME, DENIED_LOCAL_NAME);
    } else if (result->answer.size) {
        egress_log_add(&client->egress->log, client->query.name, 0, NULL);
        dns_put_forwarded(&out, &client->query, result->answer.data, result->answer.size);
        reply(client, &out);
    } else {
        answer(client, result->code, NULL, 0);
    }
}

/* These types are never forwarded: AAAA, since a box has no IPv6; PTR, which would list the host's
 * network; and HTTPS, which would let a client encrypt its server name. */
static bool is_looked_up(unsigned type)
{
    return type == DNS_A || type == DNS_NS || type == DNS_CNAME || type == DNS_SOA ||
           type == DNS_MX || type == DNS_TXT || type == DNS_SRV || type == DNS_CAA;
}

/* A company's resolver may ignore a question about the outside, which the proxy can answer. */
static uint64_t patience_for(const struct dns_client *client)
{
    if (!is_for_proxy(client))
        return HUTCH_FOREVER;
    return learned_is_unresolved(&client->egress->learned, client->query.name)
               ? UNRESOLVED_PATIENCE_MS
               : PROXIED_PATIENCE_MS;
}

static void ask(struct dns_client *client)
{
    static const uint32_t loopback = IPV4(127, 0, 0, 1);
    struct egress *egress = client->egress;
    const char *name = client->query.name, *dot = strrchr(name, '.');
    if (strcmp(dot ? dot + 1 : name, "localhost") == 0)
        answer(client, DNS_OK, &loopback, 1);
    else if (strcmp(name, POLICY_HOST_ALIAS) == 0)
        answer_addresses(client, &loopback, 1);
    else if (!*name || !policy_allows_name(&egress->policy, name, 0))
        deny(client, DNS_NO_SUCH_NAME, DENIED_UNLISTED);
    else if (!is_looked_up(client->query.type))
        answer(client, DNS_OK, NULL, 0);
    else if (egress->dns_client_count > EGRESS_MAX_LOOKUPS)
        deny(client, DNS_FAILED, "over the limit of 128 lookups at once");
    else if (!(client->lookup = lookup_start(egress->relays->loop, name, client->query.type,
                                             patience_for(client), on_result, client)))
        answer(client, DNS_FAILED, NULL, 0);
}

void resolver_take_datagram(evutil_socket_t fd, short what, void *egress)
{
    char data[DNS_MAX_QUERY];
    struct sockaddr_in from;
    struct dns_query query;
    ssize_t size =
        recvfrom(fd, data, sizeof(data), 0, (struct sockaddr *)&from, &(socklen_t){sizeof(from)});
    struct dns_client *client =
        size > 0 && dns_parse_query(data, (size_t)size, &query) ? dns_client_new(egress) : NULL;
    if (!client)
        return;
    client->from = from;
    client->query = query;
    ask(client);
}

/* Over TCP, each query is preceded by its length. */
static size_t wanted(const struct dns_client *client)
{
    const uint8_t *input = (const uint8_t *)client->input;
    return 2 + (client->input_size < 2 ? 0 : (size_t)input[0] << 8 | input[1]);
}

static void on_stream(evutil_socket_t fd, short what, void *payload)
{
    struct dns_client *client = payload;
    ssize_t size =
        what & EV_READ && wanted(client) <= sizeof(client->input)
            ? read(fd, client->input + client->input_size, wanted(client) - client->input_size)
            : 0;
    client->input_size += size > 0 ? (size_t)size : 0;
    if (size > 0 && client->input_size < wanted(client) && await_query(client))
        return;
    if (client->input_size < wanted(client) ||
        !dns_parse_query(client->input + 2, client->input_size - 2, &client->query)) {
        dns_client_free(client);
        return;
    }
    client->input_size = 0;
    ask(client);
}

void resolver_take_stream(struct egress *egress, int fd)
{
    struct dns_client *client =
        egress->dns_client_count < EGRESS_MAX_LOOKUPS ? dns_client_new(egress) : NULL;
    if (!client) {
        tcp_reset(&fd);
        return;
    }
    client->stream = fd;
    client->readable = event_new(egress->relays->loop, fd, EV_READ, on_stream, client);
    if (!client->readable || !await_query(client))
        dns_client_free(client);
}

void resolver_done(struct egress *egress)
{
    struct dns_client *client, *next;
    DL_FOREACH_SAFE (egress->dns_clients, client, next)
        dns_client_free(client);
}
