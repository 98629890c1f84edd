#include "check/reporting/journal.h"

#include "tools/log.h"

namespace cuore::check {
namespace {

using tools::Fields;

tools::Log& journal() {
  static tools::Log& instance = *new tools::Log;
  return instance;
}

}  // namespace

void open_journal(const std::string& path) { journal().open(path); }

void log_event(std::string_view event) { journal().append(event); }

void log_record(const Record& record) {
  std::string parties, location = "null";
  for (const Record::Thread& each : record.parties) {
    Fields party;
    party.number("is_transfer", int{each.is_transfer}).string("notes", each.notes);
    party.raw("site", each.site ? std::to_string(*each.site) : "null").number("threads", each.threads);
    parties.append(parties.empty() ? "" : ",");
    parties.append(party.list("block", each.block).list("thread", each.thread).json());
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
  journal().append("record", fields.raw("parties", '[' + parties + ']').raw("location", location));
}

void log_fault(const cpu::Fault& fault, std::string_view kernel) {
  Fields fields;
  fields.string("kernel", kernel).string("cause", fault.cause).string("text", fault.text);
  fields.number("address", fault.address.value_or(0));
  if (fault.place) fields.string("instruction", fault.place->instruction).list("block", fault.place->block);
  if (fault.place && fault.place->thread) fields.list("thread", *fault.place->thread);
  journal().append("fault", fields);
}

}  // namespace cuore::check
