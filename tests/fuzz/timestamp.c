/* A time that is read is within RFC 3339's years, and one that is written reads back the same. */
#include <string.h>

#include "support/fuzz.h"
#include "wire/timestamp.h"

#define DAY_MS INT64_C(86400000)
#define YEAR_0 (-719528 * DAY_MS)
#define YEAR_10000 (2932897 * DAY_MS)

static void check_round_trip(int64_t ms)
{
    int64_t again;
    json_auto_t *text = timestamp_json((uint64_t)ms);
    require(timestamp_parse(json_string_value(text), &again) && again == ms);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = strndup((const char *)data, size);
    int64_t ms;
    if (timestamp_parse(text, &ms)) {
        require(ms > YEAR_0 - 5 * DAY_MS &&
                ms < YEAR_10000 + 5 * DAY_MS); /* a zone may be 99 hours off */
        if (ms >= 0 && ms < YEAR_10000)
            check_round_trip(ms);
    }
    uint64_t any = 0;
    for (size_t i = 0; i < size; i++)
        any = (any * 257 + data[i]) % YEAR_10000;
    check_round_trip((int64_t)any);
    return 0;
}
