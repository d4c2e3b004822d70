// Graphs that are changed row by row and sealed in a sound message, for the readers of values.
#include <complex>
#include <fuzz/tables.hpp>
#include <map>
#include <sealift/registry/host_tensor.hpp>
#include <sealift/sealift.hpp>
#include <set>
#include <variant>

namespace fuzz::graphs {

using sealift::HostTensor;

struct Row {
  bool flag = true;
  std::int16_t count = -3;
  std::array<float, 2> point{1, 2};
};

struct Shape {
  virtual ~Shape() = default;
};

struct Circle : Shape {
  double radius = 1;
  std::string label = "wheel";
};

void describe(sealift::Fields& fields, Circle& circle) {
  fields.version(2);
  fields.rename("size", "radius").drop("colour");
  fields("radius", circle.radius);
  fields("label", circle.label);
}

/// No graph can make it own itself, which would be a leak.
struct Link {
  std::unique_ptr<Link> next;
  std::weak_ptr<Link> back;
  std::shared_ptr<std::uint64_t> shared;
};

struct Everything {
  std::vector<Row> rows;
  std::vector<bool> flags;
  std::vector<double> numbers;
  std::map<std::string, HostTensor> tensors;
  std::set<int> keys;
  std::vector<std::variant<std::int8_t, std::string, Row>> choices;
  std::optional<std::pair<char, std::complex<float>>> maybe;
  std::shared_ptr<Link> link;
  std::vector<std::shared_ptr<Shape>> shapes;
  std::string text;
};

const sealift::Registry& registry() {
  static sealift::Registry types;
  static const bool is_filled = (types.add_type<Circle, Shape>("circle"), true);
  static_cast<void>(is_filled);
  return types;
}

Everything sample() {
  Everything value;
  value.rows.resize(11);
  value.flags = {true, false};
  value.numbers.assign(16, 0.5);
  const auto bytes = std::make_shared<std::array<std::byte, 48>>();
  const std::shared_ptr<std::byte> storage(bytes, bytes->data());
  value.tensors = {{"w", {"float32", 4, {3, 4}, {4, 1}, storage, 0}},
                   {"column", {"float32", 4, {3}, {4}, storage, 4}},
                   {"empty", {"int8", 1, {0}, {1}, {}, 0}}};
  value.keys = {1, 2};
  value.choices = {std::int8_t{1}, "two", Row()};
  value.maybe = {'c', {1, 2}};
  value.link = std::make_shared<Link>();
  value.link->shared = std::make_shared<std::uint64_t>(7);
  value.link->next = std::make_unique<Link>(Link{nullptr, value.link, value.link->shared});
  value.shapes.assign(2, std::make_shared<Circle>());
  value.text = "short";
  return value;
}

std::string bytes_of(const Everything& value) {
  const sealift::Bytes bytes = sealift::to_bytes(value, {.threads = 1, .registry = &registry()});
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Reads each element, or where a dimension is long, those at its ends.
u64 touch(const HostTensor& tensor, std::size_t dim, const std::byte* at, int& left) {
  if (dim == tensor.shape.size()) return --left, hash(at, tensor.item_size);
  u64 sum = 0;
  for (i64 i = tensor.shape[dim] - 1; i >= 0 && left > 0; i = std::min<i64>(i - 1, 64)) {
    const auto step = static_cast<std::size_t>(i * tensor.strides[dim]);
    sum += touch(tensor, dim + 1, at + step * tensor.item_size, left);
  }
  return sum;
}

void touch(const Everything& value) {
  for (const auto& [name, tensor] : value.tensors) {
    int left = 1000;
    if (!tensor.storage || std::ranges::count(tensor.shape, 0) != 0) continue;
    const volatile u64 sum = touch(tensor, 0, tensor.data(), left);
    static_cast<void>(sum);
  }
  for (const Row& row : value.rows) require(std::bit_cast<u8>(row.flag) <= 1, "a bool is 0 or 1");
  try {
    bytes_of(value);  // Writing reads all the rest.
  } catch (const sealift::Error& error) {
    require(error.kind() == ErrorKind::limit || error.kind() == ErrorKind::invalid, error.what());
  }
}

void walk(const Graph& graph) {
  std::string last;
  for (const Follow follow : {Follow::state, Follow::everything}) {
    int left = 500;
    walk_names(graph, graph.root(), follow, [&](std::string_view name, Value /*value*/) {
      if (--left > 0) last = name;
      return left > 0;
    });
    if (left <= 0) return;
  }
  refusal_of([&] { find_by_name(graph, graph.root(), last); });
  refusal_of([&] { find_by_name(graph, graph.root(), "rows.0.absent"); });
  const Reach reach(graph, graph.root());
  reach.name(reach.visits().back());
  for (u32 i = 0; i < graph.buffers.size() && i < 2; ++i) describe_buffer(graph, i);
}

std::optional<ErrorKind> load(Source& source, const sealift::ReadOptions& options) {
  std::optional<Everything> value;
  const auto refusal = refusal_of([&] {
    read_message(source, options, [&](Reader& reader) {
      reader.spend((1 << 24) - (1 << 12));  // Shared nodes reach the same limit, but sooner.
      value.emplace(reader.read<Everything>(reader.root()));
    });
  });
  if (value) touch(*value);
  return refusal;
}

void restore(const std::string& message, const sealift::ReadOptions& options) {
  static const std::string untouched = bytes_of(sample());
  Everything target = sample();
  const auto refusal = refusal_of([&] {
    restore_message(*frames_of(message), options,
                    [&](Restorer& restorer, Value root) { restorer.restore(root, target); });
  });
  if (!refusal) return touch(target);
  require(refusal == ErrorKind::limit || bytes_of(target) == untouched,
          "a refused restore leaves its target unchanged");
}

void run(std::string_view input) {
  const Tables tables(input);
  if (refusal_of([&] { validate(tables.graph()); })) return;
  walk(tables.graph());
  const std::string message = tables.message();
  if (message.empty()) return;
  const u64 choice = forge::hash_of(input);
  const sealift::ReadOptions options{
      .strict = (choice & 1) != 0, .threads = 1, .max_bytes = max_bytes, .registry = &registry()};
  Stream stream(message);
  const auto refusal =
      (choice & 2) != 0 ? load(stream, options) : load(*frames_of(message), options);
  if (refusal != ErrorKind::limit) restore(message, options);
}

/// What only other writers make: a module in a Python object, a gradient, and long text.
Value foreign(Builder& builder) {
  static const std::byte data[8]{};
  const auto node = [&](Kind kind, std::initializer_list<std::string_view> names,
                        std::initializer_list<Value> children) {
    const auto opened = builder.open();
    for (const Value child : children) builder.push(child);
    const u32 type = names.size() == 0 ? 0 : builder.record_type({names.begin(), names.size()});
    return builder.close(opened, kind, type);
  };
  const auto string = [&](const char* words) { return Value{Tag::string, builder.intern(words)}; };
  const u32 buffer = builder.add_buffer(8, {data}, 0, builder.intern("cuda:0")).index();
  const auto tensor = [&](u32 extras) {
    const TensorEntry entry{0, buffer, builder.intern("int64"), 0, extras, 0, 8, 0};
    return Value{Tag::tensor, builder.add_tensor(entry, {}, {})};
  };
  const Value weight = tensor(node(Kind::record, {"", "grad"}, {tensor(no_index)}).index());
  const Value weights = node(Kind::dict, {}, {string("w"), weight});
  const Value layer = node(Kind::module, {"Net", "parameters", "state_dict"}, {weights, weights});
  const Value text = node(Kind::text, {}, {builder.add_buffer(8, {data}, 0, 0)});
  const Value shapes = node(Kind::list, {}, {node(Kind::object, {}, {layer, string("Net")})});
  return node(Kind::dict, {},
              {string("text"), text, string("tensors"), node(Kind::object, {}, {weights}),
               string("shapes"), shapes});
}

std::vector<std::string> seeds() {
  std::vector<std::string> inputs;
  const std::string whole = bytes_of(sample());
  require(!load(*frames_of(whole), {.registry = &registry()}), "the sample loads");
  for (const std::string& message : {whole, bytes_of({}), forge::message_of(foreign)}) {
    const auto source = frames_of(message);
    Decoder decoder(*source, {});
    inputs.push_back(Tables(decoder).input());
  }
  return inputs;
}

void mutate(std::string& input, unsigned seed) {
  Tables tables(input);
  tables.mutate(seed);
  input = tables.input();
}

}  // namespace fuzz::graphs

const fuzz::Target fuzz::graph_target{"graph", graphs::seeds, graphs::run, graphs::mutate};
