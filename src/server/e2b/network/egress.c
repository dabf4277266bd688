/* On E2B all is open unless it is denied, and what is allowed is open even then. */
#include <arpa/inet.h>
#include <hutch/check.h>
#include <stdio.h>

#include "base/text.h"
#include "server/e2b/network/network.h"
#include "wire/host_name.h"

#define EVERYWHERE "0.0.0.0/0"

enum {
    RANGE_SIZE = INET6_ADDRSTRLEN + sizeof("/128")
};

/* Returns the family of an address or a range, or 0 for other text. One of IPv4 is written to `out`
 * as a range, without the host's bits. */
static int read_range(const char *text, char out[RANGE_SIZE])
{
    struct in_addr four;
    char *bits = out;
    if (snprintf(out, RANGE_SIZE, "%s", text) >= RANGE_SIZE)
        return 0;
    strsep(&bits, "/");
    if (bits && (!*bits || strlen(bits) > 3 || bits[strspn(bits, "0123456789")]))
        return 0;
    unsigned long prefix = strtoul(bits ?: "32", NULL, 10);
    if (inet_pton(AF_INET6, out, &(struct in6_addr){0}) == 1)
        return prefix <= 128 ? AF_INET6 : 0;
    /* 0.0.0.0 alone is likely to be a slip for every address, and would match none. */
    if (inet_pton(AF_INET, out, &four) != 1 || prefix > 32 || (!four.s_addr && prefix == 32))
        return 0;
    four.s_addr &= htonl((uint32_t)(UINT64_C(0xffffffff) << (32 - prefix)));
    size_t size = strlen(inet_ntop(AF_INET, &four, out, RANGE_SIZE));
    snprintf(out + size, RANGE_SIZE - size, "/%lu", prefix);
    return AF_INET;
}

bool e2b_put_domain(const char *text, struct buffer *out)
{
    char name[HOST_NAME_SIZE];
    const char *rest = text_after(text, "*.") ?: text;
    if (!host_name_tidy(rest, strlen(rest), name) || !name[strspn(name, "0123456789.")])
        return false;
    buffer_printf(out, "%.*s%s", (int)(rest - text), text, name);
    return true;
}

static hutch_status read_denied(const char *text, bool *denies_all, struct strv *out,
                                hutch_error **err)
{
    char range[RANGE_SIZE];
    int family = read_range(text, range);
    if (!family)
        return error_set(err, HUTCH_ERR_INVALID,
                         "invalid denied CIDR %.300s: 'denyOut' takes only addresses and ranges",
                         text);
    /* A local box has no IPv6, but another's may. A range that is closed anyway stands in for it,
     * so that a provider which cannot deny still refuses. */
    strv_addf(out, "deny:%s", family == AF_INET ? range : "0.0.0.0/8");
    *denies_all |= family == AF_INET && strcmp(range, EVERYWHERE) == 0;
    return HUTCH_OK;
}

/* E2B goes by a name only on the ports of the web. */
static hutch_status read_allowed(const char *text, bool denies_all, struct strv *out,
                                 hutch_error **err)
{
    AUTO(buffer_done) struct buffer name = {0};
    char range[RANGE_SIZE];
    int family = read_range(text, range);
    if (family == AF_INET) {
        strv_add(out, range);
        return HUTCH_OK;
    }
    if (family == AF_INET6 || strcmp(text, "*") == 0)
        return error_set(err, HUTCH_ERR_UNSUPPORTED,
                         "hutch cannot allow '%s': give names, or addresses of IPv4", text);
    if (!e2b_put_domain(text, &name))
        return error_set(err, HUTCH_ERR_INVALID,
                         "'%.300s' in 'allowOut' is not an address, a range or a domain", text);
    if (!denies_all)
        return error_set(err, HUTCH_ERR_INVALID,
                         "a domain in 'allowOut' needs ALL_TRAFFIC (" EVERYWHERE ") in 'denyOut'");
    strv_addf(out, "%s:80", buffer_text(&name));
    strv_addf(out, "%s:443", buffer_text(&name));
    return buffer_check(&name, err);
}

hutch_status e2b_egress_read(const json_t *network, bool denies_all, hutch_network *out,
                             struct strv *allow, hutch_error **err)
{
    AUTO(strv_done) struct strv allow_out = {0}, deny_out = {0}, allowed = {0}, denied = {0};
    TRY(e2b_get_texts(network, "allowOut", &allow_out, err));
    TRY(e2b_get_texts(network, "denyOut", &deny_out, err));
    for (size_t i = 0; i < deny_out.count; i++)
        TRY(read_denied(deny_out.items[i], &denies_all, &denied, err));
    for (size_t i = 0; i < allow_out.count; i++)
        TRY(read_allowed(allow_out.items[i], denies_all, &allowed, err));
    TRY(strv_check(denied.failed ? &denied : &allowed, err));
    TRY(hutch_check_public_hosts(strv_list(&allowed), err));

    *out = HUTCH_NETWORK_ALL;
    strv_sort(&allowed);
    if (strv_search(&allowed, EVERYWHERE) || (!denies_all && !denied.count))
        return HUTCH_OK;
    strv_extend(allow, strv_list(&allowed));
    if (denies_all)
        *out = allowed.count ? HUTCH_NETWORK_LIST : HUTCH_NETWORK_NONE;
    else
        strv_extend(allow, strv_list(&denied));
    return strv_check(allow, err);
}
