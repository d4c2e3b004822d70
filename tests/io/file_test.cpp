#include <sys/resource.h>

#include <support/support.hpp>

namespace file_test {

using sealift::HostTensor;
using sealift::core::AtomicFile;
using Tensors = std::map<std::string, HostTensor>;

TEST(File, AFullDiskLeavesTheOldFileAndNothingElse) {
  const TempFolder folder;
  sealift::save(1, folder / "model");
  const HostTensor large = noise(9'000'000);
  for (const rlim_t room : {0UL, 100UL, 5'000'000UL, 9'000'100UL}) {
    EXPECT_EQ(in_child([&] {
                const rlimit limit{room, room};
                ::setrlimit(RLIMIT_FSIZE, &limit);
                std::signal(SIGXFSZ, SIG_IGN);
                try {
                  sealift::save(large, folder / "model");
                } catch (const sealift::Error& error) {
                  const std::string message = error.what();
                  return error.error_number() == EFBIG &&
                         message.find(folder / "model") != std::string::npos &&
                         message.ends_with(std::strerror(EFBIG));
                }
                return false;
              }),
              0);
    EXPECT_EQ(sealift::load<int>(folder / "model"), 1);
    EXPECT_THAT(folder.names(), ElementsAre("model"));
  }
}

TEST(File, NamedDraftsOfKilledWritersDoNotPileUpAndLiveOnesAreLeftAlone) {
  const TempFolder folder;
  for (int step = 0; step < 5; ++step) {
    in_child([&] {
      const AtomicFile draft((folder / std::to_string(step)).c_str(), AtomicFile::Draft::named);
      return ::raise(SIGKILL) == 0;
    });
    EXPECT_EQ(folder.names().size(), 1U);
  }
  AtomicFile live((folder / "slow").c_str(), AtomicFile::Draft::named);
  sealift::save(1, folder / "quick");
  live.write(sealift::to_bytes(2));
  live.commit();
  EXPECT_THAT(folder.names(), ElementsAre("quick", "slow"));
  EXPECT_EQ(sealift::load<int>(folder / "slow"), 2);
}

TEST(File, WritersRacingOnOnePathAlwaysLeaveAWholeFile) {
  const TempFolder folder;
  const auto write = [&](AtomicFile::Draft draft) {
    for (int i = 0; i < 40; ++i) {
      AtomicFile file((folder / "model").c_str(), draft);
      file.write(sealift::to_bytes(std::vector<int>(1000, i)));
      file.commit();
      EXPECT_EQ(sealift::load<std::vector<int>>(folder / "model").size(), 1000U);
    }
  };
  std::thread first(write, AtomicFile::Draft::named);
  std::thread second(write, AtomicFile::Draft::named);
  write(AtomicFile::Draft::unnamed_if_possible);
  first.join();
  second.join();
  EXPECT_THAT(folder.names(), ElementsAre("model"));
}

TEST(File, AReadOnlyFolderOrFileIsAnErrorWithThePathAndCause) {
  const TempFolder folder;
  sealift::save(1, folder / "model");
  const auto refuses = [&](unsigned folder_mode, unsigned file_mode) {
    fs::permissions(folder / "model", fs::perms(file_mode));
    fs::permissions(folder.path(), fs::perms(folder_mode));
    return in_child([&] {
             if (::geteuid() == 0 && ::setuid(65534) != 0)
               return false;  // Root may write anything.
             const std::string message = ERROR_OF(io, sealift::save(2, folder / "model"));
             return message.find(folder / "model") != std::string::npos &&
                    message.ends_with("Permission denied");
           }) == 0;
  };
  EXPECT_TRUE(refuses(0555, 0666));
  EXPECT_TRUE(refuses(0777, 0444));
  EXPECT_EQ(sealift::load<int>(folder / "model"), 1);
}

TEST(File, BadPathsAreErrorsThatNameThem) {
  const TempFolder folder;
  EXPECT_THAT(ERROR_OF(io, sealift::load<int>(folder / "absent")),
              AllOf(HasSubstr("absent"), HasSubstr("No such file")));
  EXPECT_THAT(ERROR_OF(io, sealift::save(1, folder / "absent/model")), HasSubstr("No such file"));
  EXPECT_THAT(ERROR_OF(io, sealift::save(1, folder.path())), HasSubstr("Is a directory"));
  EXPECT_THAT(ERROR_OF(io, sealift::load<int>(folder.path())), HasSubstr("Is a directory"));
  EXPECT_THAT(ERROR_OF(invalid, sealift::save(1, std::string("a\0b", 3))), HasSubstr("zero byte"));
  EXPECT_THAT(folder.names(), IsEmpty());
}

TEST(File, AnyNameThatTheFileSystemTakesWorks) {
  const TempFolder folder;
  for (const std::string& name : {std::string(255, 'n'), std::string("modèle 最终 -v2\n.slift")}) {
    sealift::save(7, folder / name);
    EXPECT_EQ(sealift::load<int>(folder / name), 7);
  }
}

TEST(File, SavingOverALinkReplacesItsTargetAndKeepsPermissions) {
  const TempFolder folder;
  fs::create_directory(folder / "runs");
  fs::create_symlink("runs/best", folder / "middle");
  fs::create_symlink(folder / "middle", folder / "latest");
  sealift::save(1, folder / "latest");
  fs::permissions(folder / "runs/best", fs::perms(0640));
  sealift::save(2, folder / "latest");
  EXPECT_TRUE(fs::is_symlink(folder / "latest") && fs::is_symlink(folder / "middle"));
  EXPECT_EQ(sealift::load<int>(folder / "runs/best"), 2);
  EXPECT_EQ(fs::status(folder / "runs/best").permissions(), fs::perms(0640));
}

TEST(File, ANewFileFollowsTheUmask) {
  const TempFolder folder;
  const mode_t before = ::umask(027);
  sealift::save(1, folder / "model");
  ::umask(before);
  EXPECT_EQ(fs::status(folder / "model").permissions(), fs::perms(0640));
}

TEST(File, ANamedPipeIsWrittenAndNotReplaced) {
  const TempFolder folder;
  ASSERT_EQ(::mkfifo((folder / "pipe").c_str(), 0600), 0);
  std::thread writer([&] { sealift::save(noise(5'000'000), folder / "pipe"); });
  EXPECT_TRUE(contents(sealift::load<HostTensor>(folder / "pipe")) == contents(noise(5'000'000)));
  writer.join();
  EXPECT_TRUE(fs::is_fifo(folder / "pipe"));
}

TEST(File, AMappedValueIsPrivateAndCanBeSavedOverItsOwnFile) {
  const TempFolder folder;
  const HostTensor original = noise(2'000'000);
  sealift::save(original, folder / "model");
  const auto mapped = sealift::load<HostTensor>(folder / "model", {.mmap = true});
#ifdef __linux__
  EXPECT_THAT(read_file("/proc/self/maps"), HasSubstr(folder / "model"));
#endif
  mapped.data()[0] ^= std::byte{1};
  EXPECT_TRUE(contents(sealift::load<HostTensor>(folder / "model")) == contents(original));
  sealift::save(mapped, folder / "model");
  EXPECT_TRUE(contents(sealift::load<HostTensor>(folder / "model")) == contents(mapped));
  sealift::save(0, folder / "model");
  EXPECT_TRUE(contents(mapped).substr(1) == contents(original).substr(1));
}

TEST(File, ThousandsOfTensorsNeedFewDescriptors) {
  const TempFolder folder;
  Tensors tensors;
  for (unsigned i = 1; i <= 5000; ++i)
    tensors[std::to_string(i)] = noise(i % 10 == 0 ? 70'000 : 100, i);
  EXPECT_EQ(in_child([&] {
              const rlimit limit{256, 256};
              ::setrlimit(RLIMIT_NOFILE, &limit);
              sealift::save(tensors, folder / "many");
              const auto back = sealift::load<Tensors>(folder / "many", {.mmap = true});
              return back.size() == 5000 &&
                     contents(back.at("4990")) == contents(tensors.at("4990"));
            }),
            0);
}

TEST(File, ACompressedFileTakesNoMoreOfTheDiskThanItsSize) {
  const TempFolder folder;
  const auto value = std::pair(noise(3'000'000, 1), std::vector<double>(5'000'000));
  sealift::save(value, folder / "model", {.codec = "zstd"});
  const std::string expected = bytes_of(value, {.codec = "zstd"});
  EXPECT_TRUE(read_file(folder / "model") == expected);
  struct stat status{};
  ASSERT_EQ(::stat((folder / "model").c_str(), &status), 0);
  EXPECT_LT(static_cast<std::size_t>(status.st_blocks) * 512, 2 * expected.size());
}

TEST(File, OneTensorIsReadWithoutTheRest) {
  const TempFolder folder;
  const Tensors layer{{"fc.bias", noise(100, 1)}, {"fc.weight", noise(900'000, 2)}};
  for (const char* codec : {"none", "zstd"}) {
    std::string file =
        bytes_of(sealift::bundle("layers", std::vector{layer}, "step", 9), {.codec = codec});
    file[file.size() / 2] ^= 1;
    write_file(folder / "model", file);
    EXPECT_EQ(contents(sealift::load<HostTensor>(folder / "model", {.at = "layers.0.fc.bias"})),
              contents(layer.at("fc.bias")));

    sealift::Archive archive(folder / "model");
    ASSERT_EQ(archive.tensors().size(), 2U);
    EXPECT_EQ(archive.tensors()[1].name, "layers.0.fc.weight");
    EXPECT_EQ(archive.tensors()[1].dtype, "uint8");
    EXPECT_THAT(archive.tensors()[1].shape, ElementsAre(900'000));
    for (int attempt = 0; attempt < 2; ++attempt) {
      EXPECT_THAT(ERROR_OF(damaged, archive.read<HostTensor>("layers.0.fc.weight")),
                  HasSubstr("checksum"));
      const auto bias = archive.read<HostTensor>("layers.0.fc.bias");
      EXPECT_EQ(contents(bias), contents(layer.at("fc.bias")));
      bias.data()[0] ^= std::byte{1};
    }
    EXPECT_EQ(archive.read<int>("step"), 9);
    EXPECT_THAT(
        ERROR_OF(mismatch, archive.read<int>("layers.0.head")),
        HasSubstr(
            "nothing named 'layers.0.head'; it has 'layers.0.fc.bias', 'layers.0.fc.weight'"));
  }
}

TEST(File, SavingAndLoadingNeedLittleMemoryBeyondTheData) {
  SKIP_UNLESS_MEMORY_IS_MEASURABLE();
  const TempFolder folder;
  HostTensor strided = noise(300'000'000, 1, 16);
  strided.shape = {1'500'000, 100};
  strided.strides = {200, 1};
  const std::vector<double> numbers(20'000'000, 1.5);
  const auto value = std::tie(strided, numbers);
  for (const char* codec : {"none", "zstd"}) {
    EXPECT_LT(peak_growth(
                  [&] { sealift::save(value, folder / "large", {.codec = codec, .threads = 16}); }),
              64'000'000U);
    EXPECT_LT(peak_growth([&] {
                EXPECT_EQ((sealift::load<std::pair<HostTensor, std::vector<double>>>(
                               folder / "large", {.threads = 16})
                               .second.back()),
                          1.5);
              }),
              310'000'000U + 64'000'000U);
  }
}

}  // namespace file_test
