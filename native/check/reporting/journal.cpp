#include "check/reporting/journal.h"

#include <cstdio>
#include <mutex>
#include <system_error>

#include "os/files.h"
#include "os/process.h"

namespace cuore::check {
namespace {

struct Journal {
  std::mutex mutex;
  std::string path;
};

Journal& journal() {
  static Journal& instance = *new Journal;
  return instance;
}

class Fields {
 public:
  Fields& raw(std::string_view name, std::string_view json) {
    text_.append(text_.empty() ? "\"" : ",\"").append(name).append("\":").append(json);
    return *this;
  }
  Fields& number(std::string_view name, auto value) { return raw(name, std::to_string(value)); }
  Fields& triple(std::string_view name, const Dim3& at) {
    return raw(name,
               '[' + std::to_string(at[0]) + ',' + std::to_string(at[1]) + ',' + std::to_string(at[2]) + ']');
  }
  Fields& string(std::string_view name, std::string_view value) {
    std::string quoted(1, '"');
    for (const char each : value) {
      char escape[8];
      if (static_cast<unsigned char>(each) >= ' ' && each != '"' && each != '\\')
        quoted += each;
      else
        quoted.append(escape,
                      static_cast<std::size_t>(std::snprintf(escape, sizeof escape, "\\u%04x", each)));
    }
    return raw(name, quoted + '"');
  }
  std::string json() const { return '{' + text_ + '}'; }

 private:
  std::string text_;
};

// The file is opened for each entry, since a program may close descriptors that it did not open.
void append(std::string_view event, Fields fields = {}) {
  const std::lock_guard lock(journal().mutex);
  if (journal().path.empty()) return;
  const std::string line = fields.string("event", event).number("process", os::process_id()).json() + '\n';
  try {
    os::append_to_file(journal().path, line);
  } catch (const std::system_error& error) {
    os::write_error("cuore: the checker cannot write its log: " + error.code().message() + '\n');
    journal().path.clear();
  }
}

}  // namespace

void open_journal(const std::string& path) {
  const std::lock_guard lock(journal().mutex);
  journal().path = path;
}

void log_event(std::string_view event) { append(event); }

void log_record(const Record& record) {
  std::string parties, location = "null";
  for (const Record::Thread& each : record.parties) {
    Fields party;
    party.number("is_transfer", int{each.is_transfer}).string("notes", each.notes);
    party.raw("site", each.site ? std::to_string(*each.site) : "null").number("threads", each.threads);
    parties.append(parties.empty() ? "" : ",");
    parties.append(party.triple("block", each.block).triple("thread", each.thread).json());
  }
  if (record.location) {
    const auto& [object, address] = *record.location;
    Fields place;
    place.string("space", object.space()).number("address", address);
    place.number("offset", static_cast<std::intptr_t>(address - object.range.begin));
    place.number("size", object.range.end - object.range.begin).number("variable", object.variable);
    location = place.number("parameter", object.parameter).json();
  }
  Fields fields;
  fields.string("kind", record.kind).string("cause", record.cause).number("count", record.count);
  append("record", fields.raw("parties", '[' + parties + ']').raw("location", location));
}

void log_fault(const cpu::Fault& fault, std::string_view kernel) {
  Fields fields;
  fields.string("kernel", kernel).string("cause", fault.cause).string("text", fault.text);
  fields.number("address", fault.address.value_or(0));
  if (fault.place) fields.string("instruction", fault.place->instruction).triple("block", fault.place->block);
  if (fault.place && fault.place->thread) fields.triple("thread", *fault.place->thread);
  append("fault", fields);
}

}  // namespace cuore::check
