#pragma once

#include <sealift/registry/restorer.hpp>
#include <sealift/registry/writer.hpp>
#include <tuple>

namespace sealift {

/// Objects under names, by reference. See bundle().
template <class... Parts>
struct Bundle {
  std::tuple<Parts...> names_and_objects;
};

/// Names the objects of a checkpoint without a struct for them:
///
///     sealift::save(sealift::bundle("model", model, "optimizer", optimizer, "step", step), path);
///
/// It is written as a struct with those fields is. Temporaries are moved in.
template <class... Parts>
Bundle<Parts...> bundle(Parts&&... names_and_objects) {
  static_assert(sizeof...(Parts) % 2 == 0, "bundle() takes a name before each object");
  return {{std::forward<Parts>(names_and_objects)...}};
}

namespace core {

template <class... Parts>
struct Adapter<Bundle<Parts...>> {
  static constexpr bool has_default = false;

  static Value write(Writer& writer, const Bundle<Parts...>& bundle) {
    RecordWriter record(writer);
    for_each(bundle, [&](std::string_view name, const auto& object) { record.add(name, object); });
    return record.close({});
  }

  static void restore(Reader& reader, Value value, Bundle<Parts...>& bundle) {
    auto& restorer = reader.state<Restorer>();
    RecordReader record(reader, value, "a bundle");
    record.version(1);
    for_each(bundle, [&](std::string_view name, auto& object) {
      restorer.restore_field(record, name, object);
    });
    restorer.finish_record(record);
  }

 private:
  template <class Self, class Visit>
  static void for_each(Self& bundle, Visit visit) {
    [&]<std::size_t... I>(std::index_sequence<I...>) {
      (visit(std::get<2 * I>(bundle.names_and_objects),
             std::get<2 * I + 1>(bundle.names_and_objects)),
       ...);
    }(std::make_index_sequence<sizeof...(Parts) / 2>());
  }
};

}  // namespace core
}  // namespace sealift
