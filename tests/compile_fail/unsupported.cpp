// Each test compiles this with TYPE set to one unsupported type. It compiles as it stands, so the
// type alone is to blame for a failure.
#include <sealift/sealift.hpp>

struct Base {
  int id = 0;
};

class Described {
  int count_ = 0;

  friend void describe(sealift::Fields& fields, Described& value) { fields("count", value.count_); }
};

struct Supported {
  Base base;
  Described described;
};

struct RawPointerMember {
  int* count = nullptr;
};

class ClassWithoutDescribe {
 public:
  int count() const { return count_; }

 private:
  int count_ = 0;
};

struct AggregateWithBase : Base {
  int count = 0;
};

struct AggregateWithCArray {
  int counts[3] = {};
};

struct AggregateWithStringAndCArray {
  std::string name;
  int counts[3] = {};
};

struct BitFields {
  unsigned low : 4;
  unsigned high : 4;
};

// Its base's function would drop `extra` without a word.
class DerivedWithOnlyItsBasesDescribe : public Described {
 public:
  int extra() const { return extra_; }

 private:
  int extra_ = 0;
};

#ifndef TYPE
#define TYPE Supported
#endif

TYPE round_trip(const TYPE& value) {
  return sealift::deserialize<TYPE>(sealift::serialize(value));
}
