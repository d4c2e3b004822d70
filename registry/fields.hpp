#pragma once

#include <sealift/registry/aggregate.hpp>

namespace sealift {

/// Passed to a type's one function, which names its fields for saving, loading and restoring:
///
///     void describe(sealift::Fields& fields, Point& point) { fields("x", point.x)("y", point.y); }
///
/// The function must change the object only through `fields`, or while loading() is true.
class Fields : core::Pinned {
 public:
  /// Writes or reads one field. If an old message lacks it, `member` keeps its value.
  template <class T>
  Fields& operator()(std::string_view name, T& member) {
    if (writing_) {
      // Anything outside the object may be a local of describe().
      const core::Writer::Transient transient(*writer_, !contains(std::addressof(member)));
      writing_->add(name, member);
    } else if (restorer_) {
      restorer_->restore_field(*reading_, saved_name(name), member);
    } else {
      reading_->read_into(saved_name(name), member);
    }
    return *this;
  }

  /// All members of an aggregate, such as a base class, as fields of this type.
  template <core::Aggregate T>
  Fields& members(T& aggregate) {
    core::AggregateAdapter<T>::for_each(
        aggregate, [&](std::string_view name, auto& member) { (*this)(name, member); });
    return *this;
  }

  /// Declares the type's version, which is otherwise 1. Returns the version of the message, or
  /// `current` when saving. A message with a newer one is refused.
  unsigned version(unsigned current) {
    version_ = current;
    return reading_ ? reading_->version(current) : current;
  }

  /// Reads the field `now` from `before` in messages that have that. Call it before the field.
  Fields& rename(std::string_view before, std::string_view now) {
    if (core::Value value; reading_ && reading_->take(before, value))
      renames_.push_back({before, now});
    return *this;
  }

  /// Lets old messages have a field that the type no longer has.
  Fields& drop(std::string_view name) {
    if (core::Value value; reading_) reading_->take(name, value);
    return *this;
  }

  /// True if the fields named so far now hold the message's values.
  bool loading() const {
    return reading_ && (!restorer_ || restorer_->phase == core::Restorer::Phase::apply);
  }

  using Describe = core::FunctionRef<void(Fields&)>;

  /// Writes a record. `object` is the memory that is known to outlast the walk.
  SEALIFT_OUTLINE static core::Value write(core::Writer& writer, std::string_view type,
                                           core::ByteSpan object, Describe describe) {
    core::RecordWriter record(writer);
    Fields fields;
    fields.writer_ = &writer;
    fields.writing_ = &record;
    fields.object_ = object;
    describe(fields);
    return record.close(type, fields.version_);
  }

  /// Reads a record, or with a `restorer` restores it.
  SEALIFT_OUTLINE static void read(core::Reader& reader, core::Value value, std::string_view type,
                                   core::Restorer* restorer, Describe describe) {
    core::RecordReader record(reader, value, type);
    Fields fields;
    fields.reading_ = &record;
    fields.restorer_ = restorer;
    describe(fields);
    record.version(fields.version_);
    restorer ? restorer->finish_record(record) : record.finish();
  }

 private:
  struct Rename {
    std::string_view before;
    std::string_view now;
  };

  Fields() = default;

  bool contains(const void* member) const {
    const auto address = [](const void* at) { return reinterpret_cast<std::uintptr_t>(at); };
    return address(member) - address(object_.data()) < object_.size();
  }

  std::string_view saved_name(std::string_view name) const {
    for (const Rename& rename : renames_) {
      if (rename.now == name) return rename.before;
    }
    return name;
  }

  core::Writer* writer_ = nullptr;
  core::RecordWriter* writing_ = nullptr;
  core::RecordReader* reading_ = nullptr;
  core::Restorer* restorer_ = nullptr;
  core::ByteSpan object_;
  core::Table<Rename> renames_;
  unsigned version_ = 1;
};

namespace core {

template <class T>
struct DescribedAdapter {
  static Value write(Writer& writer, const T& value) {
    if constexpr (std::is_polymorphic_v<T>) {
      if (typeid(value) != typeid(T)) {
        writer.fail(ErrorKind::invalid,
                    {"a ", demangle(typeid(value)), " would be cut down to its base ", type_name<T>,
                     "; pass it through a smart pointer"});
      }
    }
    const ByteSpan object(reinterpret_cast<const std::byte*>(std::addressof(value)), sizeof value);
    return Fields::write(writer, type_name<T>, object, describer(const_cast<T&>(value)));
  }

  static T read(Reader& reader, Value value) {
    if constexpr (std::is_default_constructible_v<T>) {
      T result = T();
      read_into(reader, value, result);
      return result;
    } else {  // Not a compile error, since such a type can be part of a target of restore().
      reader.fail(ErrorKind::unsupported,
                  {type_name<T>, " has no default constructor; build it and call restore()"});
    }
  }

  static void read_into(Reader& reader, Value value, T& target) {
    Fields::read(reader, value, type_name<T>, nullptr, describer(target));
  }

  static void restore(Reader& reader, Value value, T& target) {
    Fields::read(reader, value, type_name<T>, &reader.state<Restorer>(), describer(target));
  }

 private:
  static auto describer(T& value) {
    return [&value](Fields& fields) { lookup::call_describe(fields, value); };
  }
};

}  // namespace core
}  // namespace sealift
