#include <manifest_generated.h>

#include <support/forge.hpp>
#include <support/support.hpp>

namespace format_test {

using namespace sealift::core;
using forge::message_of;

struct Sample {
  std::string name = "run";
  std::int64_t step = -7;
  sealift::HostTensor weights = noise(100);
};

std::string manifest_of(const std::string& message) {
  Preamble preamble{};
  std::memcpy(&preamble, message.data(), sizeof preamble);
  return message.substr(sizeof preamble + sizeof(ChunkHeader), preamble.manifest_size);
}

std::string with_preamble(std::string message, const std::function<void(Preamble&)>& change) {
  Preamble preamble{};
  std::memcpy(&preamble, message.data(), sizeof preamble);
  change(preamble);
  preamble.own_hash = preamble.computed_hash();
  std::memcpy(message.data(), &preamble, sizeof preamble);
  return message;
}

/// Puts another manifest of the same size into a message without a codec, with valid hashes.
std::string with_manifest(std::string message, const std::string& manifest, std::size_t chunks) {
  const u64 manifest_hash = hash(manifest.data(), manifest.size());
  message.replace(sizeof(Preamble) + sizeof(ChunkHeader), manifest.size(), manifest);
  char* index = &message[message.size() - 8 - chunks * sizeof(ChunkHeader)];
  std::memcpy(&message[sizeof(Preamble)], &manifest_hash, 8);
  std::memcpy(index, &manifest_hash, 8);
  const u64 index_hash = hash(index, chunks * sizeof(ChunkHeader));
  std::memcpy(&message[message.size() - 8], &index_hash, 8);
  return message;
}

TEST(Format, StartsWithTheDocumentedPreamble) {
  const std::string message = bytes_of(1);
  EXPECT_EQ(message.substr(0, 16), std::string("\x89SLIFT\r\n\1\0\0\0\0\0\0\0", 16));
  EXPECT_EQ(message.substr(24, 32), "none" + std::string(28, '\0'));
}

TEST(Format, ManifestIsWhatFlatcReads) {
  const std::string manifest = manifest_of(bytes_of(Sample()));
  flatbuffers::Verifier verifier(reinterpret_cast<const u8*>(manifest.data()), manifest.size());
  ASSERT_TRUE(sealift::schema::VerifyManifestBuffer(verifier));
  const auto& tables = *sealift::schema::GetManifest(manifest.data());
  const auto string = [&](u32 i) {
    const auto* start = tables.characters()->data();
    return std::string(start + tables.string_bounds()->Get(i),
                       start + tables.string_bounds()->Get(i + 1));
  };
  ASSERT_EQ(tables.tags()->Get(3), static_cast<u8>(Tag::node));
  const auto& node = *tables.nodes()->Get(0);
  const auto& type = *tables.types()->Get(node.type());
  EXPECT_EQ(node.kind(), static_cast<u32>(Kind::record));
  EXPECT_EQ(node.count(), 3U);
  EXPECT_EQ(string(type.name()), "Sample");
  EXPECT_EQ(type.version(), 1U);
  EXPECT_EQ(string(tables.fields()->Get(type.first_field() + 1)), "step");
  EXPECT_EQ(static_cast<i64>(tables.words()->Get(node.first() + 1)), -7);
  const auto& tensor = *tables.tensors()->Get(0);
  EXPECT_EQ(string(tensor.dtype()), "uint8");
  EXPECT_EQ(tensor.item_size(), 1);
  EXPECT_EQ(tensor.rank(), 1);
  EXPECT_EQ(tensor.extras(), no_index);
  EXPECT_EQ(tables.dims()->Get(tensor.first_dim()), 100);
  EXPECT_EQ(tables.buffers()->Get(tensor.buffer())->size(), 100U);
  EXPECT_EQ(string(tables.buffers()->Get(0)->device()), "cpu");
  EXPECT_EQ(string(tables.notes()->Get(0)->key()), "sealift");
  EXPECT_EQ(string(tables.notes()->Get(0)->value()), SEALIFT_VERSION);
}

TEST(Format, HashIsXxh3AtEveryLengthAndAlignment) {
  const auto data = noise(6000);
  for (std::size_t size = 0; size < 5000; size += 7) {
    const std::byte* start = data.data() + size % 64;
    ASSERT_EQ(hash(start, size), XXH3_64bits(start, size)) << size;
  }
}

TEST(Format, BuffersAreAlignedTo64Bytes) {
  const std::vector tensors{noise(33, 1), noise(70001, 2), noise(40, 3)};
  const std::string message = bytes_of(tensors);
  for (const auto& tensor : tensors) EXPECT_EQ(message.find(contents(tensor)) % 64, 0U);
}

TEST(Format, NewerVersionsAndRequiredFlagsAreRefusedAndOptionalFlagsIgnored) {
  const std::string message = bytes_of(5);
  const auto read = [&](const std::function<void(Preamble&)>& change) {
    return sealift::deserialize<int>(with_preamble(message, change));
  };
  EXPECT_THAT(ERROR_OF(unsupported, read([](Preamble& p) { p.version = 2; })),
              AllOf(HasSubstr("format version 2"), HasSubstr("upgrade sealift")));
  EXPECT_THAT(ERROR_OF(unsupported, read([](Preamble& p) { p.required_flags = 4; })),
              HasSubstr("flags 4"));
  EXPECT_EQ(read([](Preamble& p) { p.optional_flags = 4; }), 5);
}

TEST(Format, FilesOfVersion1FromBothLanguagesOpen) {
  const auto expect_ramp = [](const char* file, const char* name, std::int64_t size) {
    const auto ramp = sealift::load<sealift::HostTensor>(fs::path(STORED) / file, {.at = name});
    ASSERT_THAT(ramp.shape, ElementsAre(size));
    for (std::int64_t i = 0; i < size; ++i)
      ASSERT_EQ(reinterpret_cast<const float*>(ramp.data())[i] * 64, i % 251) << file;
  };
  for (const char* file : {"data-none.slift", "data-zstd.slift", "data-float.slift"})
    expect_ramp(file, "ramp", 5000);
  expect_ramp("libtorch.slift", "tensors.0", 9);
  EXPECT_EQ(sealift::load<std::string>(STORED "/libtorch.slift", {.at = "settings.name"}),
            "é in C++");
}

TEST(Format, OtherKindsOfFileAreNamed) {
  const std::pair<std::string, std::string> files[] = {
      {std::string("PK\3\4\0\0\b\b", 8) + std::string(100, 'x'), "torch.load"},
      {"\x80\2\x8a\nlegacy", "pickle"},
      {std::string("\x38\0\0\0\0\0\0\0", 8) + R"({"w":{"dtype":"F32"}})", "safetensors"},
      {"\xef\xbb\xbf\r\n<!DOCTYPE html><title>404</title>", "failed download"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"},
      {"\x89SLIFT\n" + std::string(100, '\0'), "as binary"},
      {"", "empty"},
  };
  const TempFolder folder;
  for (const auto& [file, advice] : files) {
    write_file(folder / "model", file);
    EXPECT_THAT(ERROR_OF(damaged, sealift::load<int>(folder / "model")),
                AllOf(HasSubstr(advice), HasSubstr(folder / "model")));
  }
}

TEST(Format, AViewOutsideItsBufferIsRefused) {
  const auto data = noise(64);
  const std::string message = message_of([&](Builder& builder) {
    builder.add_buffer(64, {data.data()}, 0, 0);
    const i64 shape[] = {9};
    const i64 strides[] = {2};
    return Value{
        Tag::tensor,
        builder.add_tensor({0, 0, builder.intern("int32"), 0, no_index, 0, 4, 0}, shape, strides)};
  });
  EXPECT_THAT(ERROR_OF(damaged, sealift::deserialize<sealift::HostTensor>(message)),
              HasSubstr("bad tensor"));
}

struct Tree {
  std::vector<Tree> children;
};

TEST(Format, SharedNodesCannotExpandWithoutEnd) {
  const std::string message = message_of([](Builder& builder) {
    const std::string_view names[] = {"Tree", "children"};
    Value tree;
    for (int level = 0; level < 60; ++level) {
      const auto record = builder.open();
      const auto list = builder.open();
      for (int i = 0; level > 0 && i < 2; ++i) builder.push(tree);
      builder.push(builder.close(list, Kind::list));
      tree = builder.close(record, Kind::record, builder.record_type(names));
    }
    return tree;
  });
  EXPECT_THAT(ERROR_OF(limit, sealift::deserialize<Tree>(message)),
              HasSubstr("shared parts expand"));
  const TempFolder folder;
  write_file(folder / "tree", message);
  EXPECT_THAT(ERROR_OF(limit, sealift::Archive(folder / "tree")), HasSubstr("too many names"));
}

TEST(Format, APointerToItselfIsRefused) {
  const std::string message = message_of([](Builder& builder) {
    const auto box = builder.open();
    builder.push(box.value());
    return builder.close(box, Kind::box);
  });
  EXPECT_THAT(ERROR_OF(mismatch, sealift::deserialize<int>(message)),
              HasSubstr("points to itself"));
}

TEST(Format, APackedArrayMayHaveNoRows) {
  const std::string message = message_of([](Builder& builder) {
    const auto packed = builder.open();
    builder.push(Column{Number::float64, 0}.value());
    builder.push({Tag::integer, sizeof(double)});
    builder.push(builder.add_buffer(0, {}, 0, 0));
    return builder.close(packed, Kind::packed);
  });
  EXPECT_THAT(sealift::deserialize<std::vector<double>>(message), IsEmpty());
  EXPECT_THAT(sealift::deserialize<std::vector<double>>(std::istringstream(message)), IsEmpty());
}

TEST(Format, UnknownKindsOfNodeStillGiveUpTheirTensors) {
  const auto data = noise(64);
  const TempFolder folder;
  write_file(folder / "object", message_of([&](Builder& builder) {
               const auto node = builder.open();
               TensorSet tensors(builder);
               builder.push({Tag::tensor, tensors.add({data.data(),
                                                       0,
                                                       {data.shape.data(), 1},
                                                       {data.strides.data(), 1},
                                                       builder.intern("uint8"),
                                                       0,
                                                       0,
                                                       1})});
               tensors.finish();
               const std::string_view names[] = {"Foreign", "weight"};
               return builder.close(node, static_cast<Kind>(99), builder.record_type(names));
             }));
  EXPECT_EQ(contents(sealift::Archive(folder / "object").read<sealift::HostTensor>("weight")),
            contents(data));
}

struct Row {
  bool flag = true;
  double value = 2;
};

struct Varied {
  Sample sample;
  std::vector<Row> rows = std::vector<Row>(20);
  std::map<std::string, std::variant<int, std::string>> map = {{"a", 1}, {"b", "text"}};
  std::shared_ptr<int> pointer = std::make_shared<int>(3);
};

TEST(Format, AForgedManifestLoadsOrIsRefusedButNeverCrashes) {
  const std::string message = bytes_of(Varied());
  std::minstd_rand random(7);
  int refused = 0;
  int loaded = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    std::string manifest = manifest_of(message);
    for (int i = trial % 3; i >= 0; --i) {
      manifest[random() % manifest.size()] =
          static_cast<char>(random() % (trial % 2 == 0 ? 13 : 256));
    }
    try {
      const auto varied = sealift::deserialize<Varied>(with_manifest(message, manifest, 3));
      for (const Row& row : varied.rows) ASSERT_LE(std::bit_cast<u8>(row.flag), 1);
      ++loaded;
    } catch (const sealift::Error&) {
      ++refused;
    }
  }
  EXPECT_GT(loaded, 1000);
  EXPECT_GT(refused, 1000);
}

TEST(Format, NamesFromAMessageCannotControlATerminal) {
  const std::map<std::string, int> fields{{"\x1b[2J\xc2\x9b\n", 1}};
  EXPECT_THAT(ERROR_OF(mismatch, convert<Row>(fields)), HasSubstr(R"('\x1b[2J\xc2\x9b\x0a')"));
}

}  // namespace format_test
