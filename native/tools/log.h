// The file through which an observer tells Python what it has seen: one JSON object to a line. The processes
// of a run share it, and what is written outlasts a process that crashes.
#pragma once

#include <mutex>
#include <string>
#include <string_view>

namespace cuore::tools {

// Builds a JSON object.
class Fields {
 public:
  Fields& raw(std::string_view name, std::string_view json);
  Fields& string(std::string_view name, std::string_view value);
  Fields& number(std::string_view name, auto value) { return raw(name, std::to_string(value)); }
  // Of numbers, or of JSON texts.
  Fields& list(std::string_view name, const auto& items) {
    std::string json(1, '[');
    for (const auto& item : items) {
      if (json.size() > 1) json += ',';
      if constexpr (requires { std::to_string(item); })
        json += std::to_string(item);
      else
        json += item;
    }
    return raw(name, json + ']');
  }
  std::string json() const { return '{' + text_ + '}'; }

 private:
  std::string text_;
};

class Log {
 public:
  // With an empty path, entries are dropped.
  void open(const std::string& path);
  // Adds the fields `event` and `process`.
  void append(std::string_view event, Fields fields = {});

 private:
  std::mutex mutex_;
  std::string path_;
};

}  // namespace cuore::tools
