/* The policy function, which is where real outside addresses are tested: no packet is sent. */
#include "policy/policy.h"
#include "support/test.h"

static struct policy make(hutch_network network, const char *const *allow)
{
    AUTO(buffer_done) struct buffer record = {0};
    struct policy policy;
    assert_ok(policy_put(&record, network, allow, &err));
    assert_ok(policy_read(&policy, message_of(&record), &err));
    return policy;
}

static enum reach reach(hutch_network network, const char *entry, uint32_t address, bool is_own)
{
    AUTO(policy_done) struct policy policy = make(network, LIST(entry));
    return policy_reach(&policy, address, 80, is_own);
}

static void special_addresses_are_closed_unless_named(void **state)
{
    static const uint32_t closed[] = {
        IPV4(0, 0, 0, 0),         IPV4(10, 255, 255, 255),  IPV4(100, 64, 0, 0),
        IPV4(100, 100, 100, 200), IPV4(127, 0, 0, 53),      IPV4(168, 63, 129, 16),
        IPV4(169, 254, 169, 254), IPV4(172, 16, 0, 0),      IPV4(172, 31, 255, 255),
        IPV4(192, 0, 0, 192),     IPV4(192, 168, 1, 1),     IPV4(224, 0, 0, 251),
        IPV4(239, 255, 255, 250), IPV4(255, 255, 255, 255),
    };
    for (size_t i = 0; i < ARRAY_SIZE(closed); i++) {
        AUTO(buffer_done) struct buffer entry = {0};
        buffer_printf(&entry, IPV4_FORMAT, IPV4_BYTES(closed[i]));
        assert_int_equal(reach(HUTCH_NETWORK_ALL, NULL, closed[i], false), REACH_NEVER);
        assert_int_equal(reach(HUTCH_NETWORK_LIST, "a.test", closed[i], false), REACH_NEVER);
        assert_int_equal(reach(HUTCH_NETWORK_LIST, "0.0.0.0/0", closed[i], false), REACH_NEVER);
        assert_int_equal(reach(HUTCH_NETWORK_ALL, entry.data, closed[i], false), REACH_ALWAYS);
    }
    assert_int_equal(reach(0, "10.0.0.0/8", IPV4(10, 1, 2, 3), false), REACH_ALWAYS);
    assert_int_equal(reach(0, "10.0.0.0/8:81", IPV4(10, 1, 2, 3), false), REACH_NEVER);
    assert_int_equal(reach(0, "128.0.0.0/1", IPV4(169, 254, 169, 254), false), REACH_NEVER);
}

static void their_neighbours_are_open(void **state)
{
    static const uint32_t open[] = {
        IPV4(1, 0, 0, 0),     IPV4(9, 255, 255, 255),   IPV4(11, 0, 0, 0),
        IPV4(100, 128, 0, 0), IPV4(172, 15, 255, 255),  IPV4(172, 32, 0, 0),
        IPV4(192, 169, 0, 0), IPV4(223, 255, 255, 255),
    };
    for (size_t i = 0; i < ARRAY_SIZE(open); i++) {
        assert_int_equal(reach(HUTCH_NETWORK_ALL, NULL, open[i], false), REACH_ALWAYS);
        assert_int_equal(reach(HUTCH_NETWORK_LIST, NULL, open[i], false), REACH_BY_NAME);
        assert_int_equal(reach(HUTCH_NETWORK_ALL, "0.0.0.0/0", open[i], true), REACH_NEVER);
    }
}

static void a_private_entry_opens_no_loopback_or_metadata(void **state)
{
    static const uint32_t closed[] = {
        IPV4(0, 0, 0, 0),       IPV4(100, 100, 100, 200), IPV4(127, 0, 0, 1),
        IPV4(168, 63, 129, 16), IPV4(169, 254, 169, 254), IPV4(192, 0, 0, 192),
    };
    for (size_t i = 0; i < ARRAY_SIZE(closed); i++)
        assert_int_equal(reach(0, "private:a.test", closed[i], false), REACH_NEVER);
    assert_int_equal(reach(0, "private:a.test", IPV4(10, 0, 0, 1), false), REACH_BY_PRIVATE_NAME);
    assert_int_equal(reach(0, "private:a.test", IPV4(10, 0, 0, 1), true), REACH_NEVER);
    assert_int_equal(reach(0, "private:a.test:81", IPV4(10, 0, 0, 1), false), REACH_NEVER);
}

static void a_denied_range_is_reached_only_as_under_a_list(void **state)
{
    AUTO(policy_done)
    struct policy policy =
        make(HUTCH_NETWORK_ALL, LIST("deny:1.2.3.0/24", "deny:10.0.0.0/8", "1.2.3.4", "a.test"));
    assert_int_equal(policy_reach(&policy, IPV4(1, 2, 4, 0), 80, false), REACH_ALWAYS);
    assert_int_equal(policy_reach(&policy, IPV4(1, 2, 3, 4), 80, false), REACH_ALWAYS);
    assert_int_equal(policy_reach(&policy, IPV4(1, 2, 3, 5), 80, false), REACH_BY_NAME);
    assert_int_equal(policy_reach(&policy, IPV4(10, 0, 0, 1), 80, false), REACH_NEVER);
    assert_true(policy_admits(&policy, REACH_BY_NAME, "a.test", 80));
    assert_false(policy_admits(&policy, REACH_BY_NAME, "b.test", 80));

    AUTO(buffer_done) struct buffer record = {0};
    assert_int_equal(policy_put(&record, 0, LIST("deny:1.2.3.4"), NULL), HUTCH_ERR_INVALID);
}

static void entries_are_taken_as_people_type_them(void **state)
{
    static const char *const pairs[][2] = {
        {" PyPI.Test.\r\n", "pypi.test"}, {"*.A.test.:0443", "*.a.test:443"},
        {"1.2.3.4/32", "1.2.3.4"},        {"10.0.0.0/8:22", "10.0.0.0/8:22"},
        {"LocalHost:80", "127.0.0.1:80"}, {"host.hutch.internal", "127.0.0.1"},
        {"_srv.1x.test", "_srv.1x.test"}, {"Private:A.test:80", "private:a.test:80"},
        {"private:080", "private:80"},    {"Deny:1.2.3.4/32", "deny:1.2.3.4"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
        struct rule rule;
        AUTO(buffer_done) struct buffer text = {0};
        assert_ok(rule_parse(pairs[i][0], &rule, &err));
        rule_print(&rule, &text);
        assert_string_equal(text.data, pairs[i][1]);
    }
}

static void a_bad_entry_has_its_own_remedy(void **state)
{
    static const char *const pairs[][2] = {
        {"https://a.test", "no scheme"},
        {"a.test,b.test", "of its own"},
        {"*", "--network all"},
        {"none", "a policy"},
        {"::1", "IPv6"},
        {"a.test:0", "one port"},
        {"a.test:80-90", "one port"},
        {"010.0.0.1", "leading zeros"},
        {"1.2.3", "four numbers"},
        {"1.2.3.256", "four numbers"},
        {"10.0.0.0/33", "prefix"},
        {"10.0.0.5/8", "one host or its whole network"},
        {"b\xc3\xbc.test", "xn--"},
        {"a.*.test", "write it like"},
        {"a..test", "write it like"},
        {"a.test/path", "write it like"},
        {"", "write it like"},
        {"0x7f.1", "write it like"},
        {"private:*.a.test", "no wildcard"},
        {"private:10.0.0.1", "opens itself"},
        {"private:localhost", "opens itself"},
        {"deny:a.test", "an address or a range"},
        {"deny:1.2.3.4:80", "no port"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
        hutch_error *err = NULL;
        assert_int_equal(rule_parse(pairs[i][0], &(struct rule){0}, &err), HUTCH_ERR_INVALID);
        assert_contains(hutch_error_hint(err), pairs[i][1]);
        hutch_error_free(err);
    }
}

static bool is_within(hutch_network network, const char *entry, hutch_network limit_network,
                      const char *limit_entry)
{
    AUTO(policy_done) struct policy policy = make(network, LIST(entry));
    AUTO(policy_done) struct policy limit = make(limit_network, LIST(limit_entry));
    return policy_is_within(&policy, &limit);
}

static void one_policy_within_another(void **state)
{
    assert_true(is_within(HUTCH_NETWORK_NONE, NULL, 0, NULL));
    assert_true(is_within(0, "a.b.test:80", 0, "*.b.test"));
    assert_true(is_within(0, "*.a.b.test", 0, "*.b.test"));
    assert_true(is_within(0, "10.1.0.0/16", 0, "10.0.0.0/8"));
    assert_true(is_within(0, "a.test", HUTCH_NETWORK_ALL, NULL));
    assert_false(is_within(HUTCH_NETWORK_ALL, NULL, 0, "0.0.0.0/0"));
    assert_false(is_within(0, "a.test", 0, "a.test:80"));
    assert_false(is_within(0, "*.a.test", 0, "a.test"));
    assert_false(is_within(0, "10.1.2.3", HUTCH_NETWORK_ALL, "0.0.0.0/0"));
    assert_true(is_within(0, "private:a.test:80", 0, "private:a.test"));
    assert_true(is_within(0, "a.test", 0, "private:a.test"));
    assert_false(is_within(0, "private:a.test", 0, "a.test"));
    assert_false(is_within(0, "private:a.test", 0, "*.test"));
    assert_false(is_within(0, "private:a.test", HUTCH_NETWORK_ALL, NULL));
    assert_true(is_within(HUTCH_NETWORK_ALL, "deny:1.2.3.0/24", HUTCH_NETWORK_ALL, "deny:1.2.3.4"));
    assert_true(is_within(0, "1.2.3.5", HUTCH_NETWORK_ALL, "deny:1.2.3.4"));
    assert_false(
        is_within(HUTCH_NETWORK_ALL, "deny:1.2.3.4", HUTCH_NETWORK_ALL, "deny:1.2.3.0/24"));
    assert_false(is_within(0, "1.2.3.4", HUTCH_NETWORK_ALL, "deny:1.2.3.4"));
    assert_false(is_within(0, "a.test", HUTCH_NETWORK_ALL, "deny:1.2.3.4"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(special_addresses_are_closed_unless_named),
        cmocka_unit_test(their_neighbours_are_open),
        cmocka_unit_test(a_private_entry_opens_no_loopback_or_metadata),
        cmocka_unit_test(a_denied_range_is_reached_only_as_under_a_list),
        cmocka_unit_test(entries_are_taken_as_people_type_them),
        cmocka_unit_test(a_bad_entry_has_its_own_remedy),
        cmocka_unit_test(one_policy_within_another),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
