#pragma once

/* Call when the box begins to stop. */
void detached_note_stop(void);
