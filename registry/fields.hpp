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
    } else {
      read_field(name, core::Required<T>, [&](core::Value value) {
        restorer_ ? restorer_->restore(value, member) : reader_->read_into(value, member);
      });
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

  /// Reads the field `now` from `before` in messages that have only that. Call it before the
  /// fields of both names.
  Fields& rename(std::string_view before, std::string_view now) {
    if (reading_ && reading_->has(before)) renames_.push_back({before, now});
    return *this;
  }

  /// Lets old messages have a field that the type no longer has.
  Fields& drop(std::string_view name) {
    if (core::Value value; reading_) reading_->take(name, value);
    return *this;
  }

  /// True if the fields named so far now hold the message's values.
  bool loading() const {
    if (has_skipped_) throw EndOfRehearsal();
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

  /// Reads a record, or with a `restorer` restores it. `stand_in`, if there can be one, describes a
  /// new object of the target's type.
  SEALIFT_OUTLINE static void read(core::Reader& reader, core::Value value, std::string_view type,
                                   core::Restorer* restorer, Describe describe,
                                   const Describe* stand_in = nullptr) {
    if (restorer) return restore({reader, value, type}, *restorer, describe, stand_in);
    core::RecordReader record(reader, value, type);
    Fields fields(reader, record, nullptr);
    describe(fields);
    record.version(fields.version_);
    record.finish();
  }

 private:
  struct Rename {
    std::string_view before;
    std::string_view now;
  };
  struct Saved {
    core::Reader& reader;
    core::Value value;
    std::string_view type;
  };
  /// How the fields that one run of describe() named compare with the message's.
  struct Fit {
    RestoreReport names;
    bool is_known = false;  ///< The run ended, or had already named just the message's fields.
    bool is_whole = false;  ///< It also read them all.
  };
  /// Stops a rehearsal before code that would use a field that it skipped.
  struct EndOfRehearsal {};

  Fields() = default;
  Fields(core::Reader& reader, core::RecordReader& record, core::Restorer* restorer)
      : reader_(&reader), reading_(&record), restorer_(restorer) {}

  /// Until the target changes, its describe() follows the target's own values and skips what is
  /// under loading(). A rehearsal on a stand-in shows what it does with the message's.
  SEALIFT_COLD static void restore(const Saved& saved, core::Restorer& restorer, Describe describe,
                                   const Describe* stand_in) {
    using Phase = core::Restorer::Phase;
    const auto rehearse = [&] {
      if (!stand_in || restorer.phase != Phase::check) return Fit();
      const core::Restorer::Rehearsal rehearsal(restorer);
      return run(saved, restorer, *stand_in, true);
    };
    // A stand-in for a live object may build a whole model, so it is the last resort.
    const bool is_live = restorer.is_live(saved.value);
    Fit rehearsed = is_live ? Fit() : rehearse();
    Fit fit;
    try {
      fit = run(saved, restorer, describe, false);
    } catch (const Error& error) {
      if (!rehearsed.is_whole || error.kind() != ErrorKind::mismatch) throw;
    }
    if (restorer.phase == Phase::match) return;
    if (is_live && !fit.names.empty()) rehearsed = rehearse();
    const RestoreReport& names = (rehearsed.is_known ? rehearsed : fit).names;
    for (const std::string& name : names.unexpected) restorer.unexpected(name);
    if (restorer.phase == Phase::apply) return;
    for (const std::string& name : names.missing) restorer.missing(name);
  }

  SEALIFT_COLD static Fit run(const Saved& saved, core::Restorer& restorer, Describe describe,
                              bool is_rehearsal) {
    core::RecordReader record(saved.reader, saved.value, saved.type);
    Fit fit;
    Fields fields(saved.reader, record, &restorer);
    fields.missing_ = &fit.names.missing;
    fields.is_rehearsal_ = is_rehearsal;
    try {
      describe(fields);
      record.version(fields.version_);
      fit.is_known = true;
    } catch (const EndOfRehearsal&) {
      fit.is_known = false;
    }
    record.for_each_untaken(
        [&](std::string_view name) { fit.names.unexpected.emplace_back(name); });
    fit.is_known |= fit.names.empty();
    fit.is_whole = !fields.has_skipped_;
    return fit;
  }

  SEALIFT_OUTLINE void read_field(std::string_view name, bool required,
                                  core::FunctionRef<void(core::Value)> read_value) {
    core::Value value;
    if (!take(name, value)) {
      if (!restorer_ && required) reading_->fail_missing(name);
      // A new version says that the migration has thought of what old messages lack.
      if (restorer_ && (required || !reading_->is_older_than(version_)))
        missing_->emplace_back(name);
      return;
    }
    const core::Walk::Step step(*reader_, name);
    is_rehearsal_ ? rehearse_field(value, read_value) : read_value(value);
  }

  /// Skips what would tie the stand-in to the target's objects, and what only the target can take.
  SEALIFT_COLD void rehearse_field(core::Value value,
                                   core::FunctionRef<void(core::Value)> read_value) {
    if (restorer_->has_identity(value)) {
      has_skipped_ = true;
      return;
    }
    try {
      read_value(value);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unsupported) throw;
      has_skipped_ = true;
    }
  }

  bool contains(const void* member) const {
    const auto address = [](const void* at) { return reinterpret_cast<std::uintptr_t>(at); };
    return address(member) - address(object_.data()) < object_.size();
  }

  bool take(std::string_view name, core::Value& value) {
    for (const Rename& rename : renames_) {
      if (rename.now == name && applies(rename)) return reading_->take(rename.before, value);
    }
    for (const Rename& rename : renames_) {
      if (rename.before == name && applies(rename)) return false;
    }
    return reading_->take(name, value);
  }

  /// A message that has the new name is from after the rename, unless that name was renamed too.
  /// Where names were swapped, only the version can tell.
  SEALIFT_COLD bool applies(const Rename& rename, std::size_t depth = 0) const {
    if (!reading_->has(rename.now)) return true;
    if (depth == renames_.size()) return reading_->is_older_than(version_);
    for (const Rename& next : renames_) {
      if (next.before == rename.now) return applies(next, depth + 1);
    }
    return false;
  }

  core::Writer* writer_ = nullptr;
  core::RecordWriter* writing_ = nullptr;
  core::Reader* reader_ = nullptr;
  core::RecordReader* reading_ = nullptr;
  core::Restorer* restorer_ = nullptr;
  core::ByteSpan object_;
  core::Table<Rename> renames_;
  std::vector<std::string>* missing_ = nullptr;
  unsigned version_ = 1;
  bool is_rehearsal_ = false;
  bool has_skipped_ = false;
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
                  {type_name<T>,
                   " has no default constructor, so it can only be restored into a target that "
                   "already has one in this place"});
    }
  }

  static void read_into(Reader& reader, Value value, T& target) {
    Fields::read(reader, value, type_name<T>, nullptr, describer(target));
  }

  static void restore(Reader& reader, Value value, T& target) {
    const auto describe_new = []([[maybe_unused]] Fields& fields) {
      if constexpr (HasDefault<T>) lookup::call_describe(fields, *std::make_unique<T>());
    };
    const Fields::Describe stand_in(describe_new);
    Fields::read(reader, value, type_name<T>, &reader.state<Restorer>(), describer(target),
                 HasDefault<T> ? &stand_in : nullptr);
  }

 private:
  static auto describer(T& value) {
    return [&value](Fields& fields) { lookup::call_describe(fields, value); };
  }
};

}  // namespace core
}  // namespace sealift
