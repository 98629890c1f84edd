// What cuore/backends/cpu/ builds virtual memory, IPC and green contexts from.
#include <nanobind/nanobind.h>

#include <system_error>

#include "cpu/executor/partition.h"
#include "cpu/sharing/address_space.h"
#include "cpu/sharing/shared_event.h"
#include "cpu/sharing/shared_pool.h"
#include "observer.h"
#include "os/host_memory.h"
#include "os/shared_file.h"
#include "python/cpu/bindings.h"

namespace nb = nanobind;

namespace cuore {
namespace {

// Makes the system's refusal an OSError.
template <class... Arguments, class Function>
auto with_os_errors(Function function) {
  return [function](Arguments... arguments) {
    try {
      return function(arguments...);
    } catch (const std::system_error& error) {
      // Not through `errno`, since on Windows Python's C library is not ours.
      PyErr_SetObject(PyExc_OSError,
                      nb::make_tuple(error.code().value(), error.code().message().c_str()).ptr());
      throw nb::python_error();
    }
  };
}

Range at(Address address, std::size_t size) { return {address, address + size}; }

}  // namespace

void define_sharing(PyObject* target) {
  using namespace cpu;
  using Size = std::size_t;
  auto module = nb::borrow<nb::module_>(target);
  module.def("host_can_spare", host_can_spare);
  module.def("create_shared_file", with_os_errors<Size>(os::create_shared_file));

  module.def("reserve_addresses", with_os_errors<Size, Size, Address>(reserve_addresses));
  module.def("free_addresses", [](Address address, Size size) { free_addresses(at(address, size)); });
  module.def("map_file", with_os_errors<Address, Size, int>([](Address address, Size size, int file) {
               map_file(at(address, size), file);
             }));
  module.def("unmap_file", with_os_errors<Address, Size>(
                               [](Address address, Size size) { unmap_file(at(address, size)); }));
  module.def("protect", with_os_errors<Address, Size, int>([](Address address, Size size, int access) {
               set_protection(at(address, size), static_cast<Protection>(access));
             }));

  module.def("open_shared_pool", with_os_errors<int, Size>(open_shared_pool));
  module.def("close_shared_pool", close_shared_pool);
  module.def("share_pages", with_os_errors<Address, Size>(
                                [](Address address, Size size) { return share_pages(at(address, size)); }));
  module.def("admit_import", [](Address address, Size size) {
    if (!os::commit(os::pointer(address), size)) throw std::bad_alloc();
    remember_memory(at(address, size));
    if (Observer* const observer = active_observer()) observer->mapped(at(address, size));
  });
  module.def("dismiss_import", [](Address address, Size size) {
    forget_memory(at(address, size));
    if (Observer* const observer = active_observer()) observer->unmapped(at(address, size));
  });

  module.attr("SHARED_EVENT_BYTES") = SharedEvent::kFileBytes;
  module.def("shared_event_file", [](Handle event) {
    const auto shared = shared_part(event);
    return shared ? shared->file() : -1;
  });
  module.def("open_shared_event",
             with_os_errors<int>([](int file) { return event_from(std::make_shared<SharedEvent>(file)); }));

  module.def("confine_stream", [](Handle stream, std::uint32_t mask) { confine_stream(stream, {mask}); });
}

}  // namespace cuore
