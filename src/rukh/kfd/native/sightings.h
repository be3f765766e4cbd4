/* How the race check learns that a program has looked at an HSA signal, with no call.
 *
 * The first word of a signal's `reserved3` holds this if the preloaded library sees every way in which
 * the program reads it. The library then sets the second at each look, and the check clears that
 * before the virtual GPU changes the value. */
#pragma once

enum { KFD_SIGNAL_IS_WATCHED = 0x52756b68 };
