/* Messages that are taken from a body, in any pieces, frame again as the bytes that they came from.
 */
#include <sys/param.h>

#include "support/fuzz.h"
#include "wire/connect.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(connect_reader_done) struct connect_reader reader = {0};
    AUTO(buffer_done) struct buffer again = {0};
    for (size_t fed = 0;;) {
        struct slice message;
        if (connect_take(&reader, &message, NULL) != HUTCH_OK)
            return 0;
        if (message.data) {
            size_t start = connect_start(&again);
            buffer_append(&again, message.data, message.size);
            connect_finish(&again, start);
            require(again.size <= fed &&
                    memcmp(again.data + start, data + start, again.size - start) == 0);
        } else if (fed < size) {
            size_t piece = MIN(1 + size % 13, size - fed);
            buffer_append(&reader.bytes, data + fed, piece);
            fed += piece;
        } else {
            require((connect_check_end(&reader, NULL) == HUTCH_OK) == (again.size == size));
            return 0;
        }
    }
}
