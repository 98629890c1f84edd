// The log by which every process of a run reports to `cuore check`. cuore/tools/check_log.py reads it.
//
// Each entry is one line of JSON, appended by one write as soon as it is known. So processes can share the
// file, and one that crashes or never synchronises loses nothing.
#pragma once

#include <string>
#include <string_view>

#include "check/reporting/findings.h"
#include "cpu/executor/fault.h"

namespace cuore::check {

// With an empty path nothing is logged.
void open_journal(const std::string& path);
void log_event(std::string_view event);
void log_record(const Record& record);
void log_fault(const cpu::Fault& fault, std::string_view kernel);

}  // namespace cuore::check
