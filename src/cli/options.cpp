#include "options.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <sealift/version.hpp>

#include "escape.hpp"

namespace sealift::cli {
namespace {

constexpr const char* footer = R"(An input is a sealift file, a safetensors file, the .index.json of
safetensors shards, or - for standard input. No command runs code from it.

Exit status:
  0  success
  1  diff found a difference, or verify found no checksums
  2  a mistake in the arguments
  3  an input is damaged, or of another format
  4  reading or writing failed
  5  something is not supported, or too large
)";

void choose_format(const std::string& format, bool has_codec, Options& options) {
  const std::string& output = options.output;
  options.to_safetensors =
      format.empty() ? output.ends_with(".safetensors") : format == "safetensors";
  if (options.to_safetensors) {
    if (has_codec) throw CLI::ValidationError("safetensors has no codecs; leave out --codec");
    return;
  }
  if (format.empty() && !has_codec && output != "-" && !output.ends_with(".slift")) {
    throw CLI::ValidationError(
        "the output's name ends in neither .slift nor .safetensors; "
        "give its format with --to");
  }
  if (!options.at.empty()) {
    throw CLI::ValidationError("--at is for safetensors output; a sealift file is converted whole");
  }
}

}  // namespace

std::optional<Status> parse_options(int argc, const char* const* argv, Options& options) {
  CLI::App app("Looks into, checks, compares and converts files of PyTorch objects.", "sealift");
  app.set_version_flag("--version", "sealift " SEALIFT_VERSION);
  app.require_subcommand(0, 1);
  const auto add_command = [&](Command command, const char* name, const char* description) {
    return app.add_subcommand(name, description)->callback([&options, command] {
      options.command = command;
    });
  };
  const auto add_at = [&](CLI::App* command, const char* description) {
    return command->add_option("--at", options.at, description)->type_name("NAME");
  };
  const auto add_report_flags = [&](CLI::App* command) {
    command->add_flag("--all", options.all, "Leave nothing out, and shorten nothing");
    command->add_flag("--json", options.json, "Print everything as JSON");
  };
  std::string first;
  std::string second;
  std::string first_at;
  std::string format;

  CLI::App* inspect = add_command(Command::inspect, "inspect",
                                  "Show a file's objects, tensors, packages, globals and code");
  inspect->add_option("file", first, "The input")->required();
  add_at(inspect, "Show the part with this dotted name, such as model");
  inspect->add_option("--depth", options.depth, "Show this many levels of the tree")
      ->check(CLI::Range(0, 1'000'000).description(""));
  add_report_flags(inspect);

  CLI::App* verify = add_command(Command::verify, "verify", "Check every byte of some files");
  verify->add_option("files", options.inputs, "The inputs")->required();

  CLI::App* diff = add_command(Command::diff, "diff", "Show what differs, and by how much");
  diff->add_option("first", first, "An input")->required();
  diff->add_option("second", second, "Another")->required();
  CLI::Option* both = add_at(diff, "Compare the parts with this dotted name, such as model");
  diff->add_option("--first-at", first_at, "The same, for the first file alone")
      ->type_name("NAME")
      ->excludes(both);
  diff->add_option("--second-at", options.second_at, "The same, for the second file alone")
      ->type_name("NAME")
      ->excludes(both);
  diff->add_flag("--tensors", options.tensors_only, "Compare only the state dicts' tensors");
  add_report_flags(diff);

  CLI::App* convert = add_command(Command::convert, "convert",
                                  "Change a file's codec, or convert to or from safetensors");
  convert->add_option("input", first, "The input")->required();
  convert->add_option("output", options.output, "May be the input, or - for standard output")
      ->required();
  const CLI::Option* codec =
      convert->add_option("--codec", options.codec, "float suits weights; the default is none")
          ->check(CLI::IsMember({"none", "zstd", "float"}));
  convert->add_option("--to", format, "The output's format, if its name doesn't tell")
      ->check(CLI::IsMember({"sealift", "safetensors"}));
  add_at(convert, "Write the tensors of this part, such as model, to safetensors");

  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) {
      throw CLI::ValidationError("give a command: inspect, verify, diff or convert");
    }
    options.all |= options.json;
    if (!*verify) options.inputs = {first};
    if (*diff) options.inputs.push_back(second);
    if (*diff) *both ? options.second_at = options.at : options.at = first_at;
    if (*convert) choose_format(format, codec->count() != 0, options);
    if (std::ranges::count(options.inputs, "-") > 1) {
      throw CLI::ValidationError("standard input can be read only once");
    }
  } catch (const CLI::Success& request) {
    app.exit(request);
    // CLI11's own footer would be reflowed by some versions.
    if (request.get_name() != "CallForVersion") std::printf("\n%s", footer);
    return Status::success;
  } catch (const CLI::ParseError& error) {
    std::fprintf(stderr, "sealift: %s\nTry 'sealift --help'.\n", escape(error.what()).c_str());
    return Status::usage;
  }
  return std::nullopt;
}

}  // namespace sealift::cli
