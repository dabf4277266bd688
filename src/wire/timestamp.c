#include "wire/timestamp.h"

#include <ctype.h>
#include <time.h>

json_t *timestamp_json(uint64_t ms)
{
    char second[32];
    strftime(second, sizeof(second), "%FT%T", gmtime_r(&(time_t){ms / 1000}, &(struct tm){0}));
    return json_sprintf("%s.%03uZ", second, (unsigned)(ms % 1000));
}

bool timestamp_parse(const char *text, int64_t *ms)
{
    struct tm tm = {0};
    int fraction = 0;
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &tm);
    if (rest && *rest == '.')
        for (int weight = 100; isdigit((uint8_t) * ++rest); weight /= 10)
            fraction += (*rest - '0') * weight;
    if (!rest || !(rest = strptime(rest, "%z", &tm)) || *rest)
        return false;
    long offset = tm.tm_gmtoff;
    *ms = (timegm(&tm) - offset) * 1000 + fraction;
    return true;
}
