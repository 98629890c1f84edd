// The observer behind `cuore profile`. It logs each launch's counts, which cuore/tools/profile/ reads.
#pragma once

#include <string>

namespace cuore::tools {

void start_counting(const std::string& log);
void stop_counting();

}  // namespace cuore::tools
