// The order that streams, events and the host's waits give to launches and copies.
#pragma once

#include "check/check.h"

namespace cuore::check {

// Whether the work at `earlier` is sure to have ended when that at `later` starts.
bool precedes(const Ticket& earlier, const Ticket& later);
const Ticket& running_ticket();
void forget_streams();

}  // namespace cuore::check
