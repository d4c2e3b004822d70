// The built-in layers that load() can rebuild. Compiling them takes a while: see
// SEALIFT_EXTERN_LAYERS in docs/libtorch.md.
#pragma once

#include <torch/nn/modules.h>

#include <sealift/registry/torch/module_restorer.hpp>
#include <sealift/registry/torch/module_writer.hpp>
#include <sealift/registry/torch/options.hpp>

namespace sealift::core {

/// A layer that is built from options. `describe` names them, and `blank` gives some to read into.
template <class T, class Blank, class Describe>
class LayerBinding final : public ModuleRegistrationFor<T> {
 public:
  using ModuleRegistrationFor<T>::ModuleRegistrationFor;

  Value write_config(Writer& writer, const Module& module) const override {
    auto& options = const_cast<T&>(dynamic_cast<const T&>(module)).options;
    return Fields::write(writer, {}, {}, [&](Fields& fields) { Describe()(fields, options); });
  }

  std::shared_ptr<Module> build(Reader& reader, Value config) const override {
    auto options = Blank()();
    Fields::read(reader, config, this->name, nullptr,
                 [&](Fields& fields) { Describe()(fields, options); });
    return this->construct(reader, [&] { return options; });
  }

  at::Tensor* member(Module& module, std::string_view parameter) const override {
    if constexpr (requires(T& layer) { layer.weight.defined(); }) {
      if (parameter == "weight") return &dynamic_cast<T&>(module).weight;
    }
    if constexpr (requires(T& layer) { layer.bias.defined(); }) {
      if (parameter == "bias") return &dynamic_cast<T&>(module).bias;
    }
    return nullptr;
  }
};

/// A TransformerEncoder or TransformerDecoder, whose options hold modules: a layer to copy, and a
/// norm. Like any child, the norm gets its own options once it is built.
template <class T, class Layer, class Describe>
class StackBinding final : public ModuleRegistrationFor<T> {
 public:
  using ModuleRegistrationFor<T>::ModuleRegistrationFor;

  Value write_config(Writer& writer, const Module& module) const override {
    const T& stack = dynamic_cast<const T&>(module);
    Config config{stack.options.num_layers(), !stack.norm.is_empty()};
    if (const auto* layer =
            stack.layers->is_empty() ? nullptr : stack.layers->ptr(0)->template as<Layer>()) {
      config.layer = layer->options;
    }
    return Fields::write(writer, {}, {}, config);
  }

  std::shared_ptr<Module> build(Reader& reader, Value value) const override {
    Config config;
    Fields::read(reader, value, this->name, nullptr, config);
    const QuietInit quiet(reader, true);
    decltype(T::options) options(config.layer, config.num_layers);
    if (config.norm) options.norm(torch::nn::AnyModule(torch::nn::LayerNorm(std::vector<i64>{1})));
    return this->construct(reader, [&] { return options; });
  }

 private:
  struct Config {
    mutable i64 num_layers = 0;
    mutable bool norm = false;
    mutable decltype(Layer::options) layer{1, 1};

    void operator()(Fields& fields) const {
      Describe()(fields("num_layers", num_layers)("norm", norm), layer);
    }
  };
};

class LayerList {
 public:
  Registry registry;

  template <class... Layers, class Blank, class Describe>
  void add(Blank /*blank*/, Describe /*describe*/) {
    (push(new LayerBinding<Layers, Blank, Describe>(name(type_name<Layers>))), ...);
  }

  template <class Stack, class Layer, class Describe>
  void add_stack(Describe /*describe*/) {
    push(new StackBinding<Stack, Layer, Describe>(name(type_name<Stack>)));
  }

  template <class... Layers>
  void add_plain(bool containers = false) {
    (push(new ModuleBinding<Layers, NoConfig>(name(type_name<Layers>), {}), containers), ...);
  }

 private:
  /// The class's name in Python: "torch.nn.Linear" for LinearImpl.
  SEALIFT_COLD static std::string name(std::string_view class_name) {
    return text({"torch.nn.", class_name.substr(0, class_name.size() - 4)});
  }

  SEALIFT_COLD void push(ModuleRegistration* entry, bool container = false) {
    entry->is_container = container;
    registry.push(std::unique_ptr<Registration>(entry));
  }
};

#define SEALIFT_BLANK(...) [] { return __VA_ARGS__; }

inline void add_layers_with_weights(LayerList& layers) {
  using namespace torch::nn;
  layers.add<LinearImpl>(SEALIFT_BLANK(LinearOptions(0, 0)),
                         SEALIFT_OPTIONS(in_features, out_features, bias));
  layers.add<BilinearImpl>(SEALIFT_BLANK(BilinearOptions(0, 0, 0)),
                           SEALIFT_OPTIONS(in1_features, in2_features, out_features, bias));
  layers.add<EmbeddingImpl>(SEALIFT_BLANK(EmbeddingOptions(0, 0)),
                            SEALIFT_OPTIONS(num_embeddings, embedding_dim, padding_idx, max_norm,
                                            norm_type, scale_grad_by_freq, sparse));
  layers.add<EmbeddingBagImpl>(
      SEALIFT_BLANK(EmbeddingBagOptions(0, 0)),
      SEALIFT_OPTIONS(num_embeddings, embedding_dim, padding_idx, max_norm, norm_type,
                      scale_grad_by_freq, sparse, mode, include_last_offset));

  const auto conv = SEALIFT_OPTIONS(in_channels, out_channels, kernel_size, stride, padding,
                                    dilation, groups, bias, padding_mode);
  layers.add<Conv1dImpl>(SEALIFT_BLANK(Conv1dOptions(0, 0, 1)), conv);
  layers.add<Conv2dImpl>(SEALIFT_BLANK(Conv2dOptions(0, 0, 1)), conv);
  layers.add<Conv3dImpl>(SEALIFT_BLANK(Conv3dOptions(0, 0, 1)), conv);
  const auto transposed = SEALIFT_OPTIONS(in_channels, out_channels, kernel_size, stride, padding,
                                          output_padding, dilation, groups, bias, padding_mode);
  layers.add<ConvTranspose1dImpl>(SEALIFT_BLANK(ConvTranspose1dOptions(0, 0, 1)), transposed);
  layers.add<ConvTranspose2dImpl>(SEALIFT_BLANK(ConvTranspose2dOptions(0, 0, 1)), transposed);
  layers.add<ConvTranspose3dImpl>(SEALIFT_BLANK(ConvTranspose3dOptions(0, 0, 1)), transposed);

  const auto norm = SEALIFT_OPTIONS(num_features, eps, momentum, affine, track_running_stats);
  layers.add<BatchNorm1dImpl, BatchNorm2dImpl, BatchNorm3dImpl>(SEALIFT_BLANK(BatchNormOptions(0)),
                                                                norm);
  layers.add<InstanceNorm1dImpl, InstanceNorm2dImpl, InstanceNorm3dImpl>(
      SEALIFT_BLANK(InstanceNormOptions(0)), norm);
  layers.add<LayerNormImpl>(SEALIFT_BLANK(LayerNormOptions({})),
                            SEALIFT_OPTIONS(normalized_shape, eps, elementwise_affine));
  layers.add<GroupNormImpl>(SEALIFT_BLANK(GroupNormOptions(0, 0)),
                            SEALIFT_OPTIONS(num_groups, num_channels, eps, affine));
  layers.add<PReLUImpl>(SEALIFT_BLANK(PReLUOptions()), SEALIFT_OPTIONS(num_parameters, init));
}

inline void add_sequence_layers(LayerList& layers) {
  using namespace torch::nn;
  layers.add<RNNImpl>(SEALIFT_BLANK(RNNOptions(0, 0)),
                      SEALIFT_OPTIONS(input_size, hidden_size, num_layers, nonlinearity, bias,
                                      batch_first, dropout, bidirectional));
  layers.add<LSTMImpl>(SEALIFT_BLANK(LSTMOptions(0, 0)),
                       SEALIFT_OPTIONS(input_size, hidden_size, num_layers, bias, batch_first,
                                       dropout, bidirectional, proj_size));
  layers.add<GRUImpl>(SEALIFT_BLANK(GRUOptions(0, 0)),
                      SEALIFT_OPTIONS(input_size, hidden_size, num_layers, bias, batch_first,
                                      dropout, bidirectional));
  layers.add<MultiheadAttentionImpl>(
      SEALIFT_BLANK(MultiheadAttentionOptions(0, 0)),
      SEALIFT_OPTIONS(embed_dim, num_heads, dropout, bias, add_bias_kv, add_zero_attn, kdim, vdim));
  const auto transformer = SEALIFT_OPTIONS(d_model, nhead, dim_feedforward, dropout, activation);
  layers.add<TransformerEncoderLayerImpl>(SEALIFT_BLANK(TransformerEncoderLayerOptions(0, 0)),
                                          transformer);
  layers.add<TransformerDecoderLayerImpl>(SEALIFT_BLANK(TransformerDecoderLayerOptions(0, 0)),
                                          transformer);
  layers.add_stack<TransformerEncoderImpl, TransformerEncoderLayerImpl>(transformer);
  layers.add_stack<TransformerDecoderImpl, TransformerDecoderLayerImpl>(transformer);
}

inline void add_layers_without_weights(LayerList& layers) {
  using namespace torch::nn;
  layers.add_plain<IdentityImpl, SigmoidImpl, TanhImpl, SiLUImpl, MishImpl>();
  layers.add<ReLUImpl>(SEALIFT_BLANK(ReLUOptions()), SEALIFT_OPTIONS(inplace));
  layers.add<ReLU6Impl>(SEALIFT_BLANK(ReLU6Options()), SEALIFT_OPTIONS(inplace));
  layers.add<LeakyReLUImpl>(SEALIFT_BLANK(LeakyReLUOptions()),
                            SEALIFT_OPTIONS(negative_slope, inplace));
  layers.add<ELUImpl>(SEALIFT_BLANK(ELUOptions()), SEALIFT_OPTIONS(alpha, inplace));
  layers.add<GELUImpl>(SEALIFT_BLANK(GELUOptions()), SEALIFT_OPTIONS(approximate));
  layers.add<SoftplusImpl>(SEALIFT_BLANK(SoftplusOptions()), SEALIFT_OPTIONS(beta, threshold));
  layers.add<SoftmaxImpl>(SEALIFT_BLANK(SoftmaxOptions(0)), SEALIFT_OPTIONS(dim));
  layers.add<LogSoftmaxImpl>(SEALIFT_BLANK(LogSoftmaxOptions(0)), SEALIFT_OPTIONS(dim));
  layers.add<DropoutImpl, Dropout2dImpl, Dropout3dImpl>(SEALIFT_BLANK(DropoutOptions()),
                                                        SEALIFT_OPTIONS(p, inplace));
  layers.add<FlattenImpl>(SEALIFT_BLANK(FlattenOptions()), SEALIFT_OPTIONS(start_dim, end_dim));
  layers.add<UnflattenImpl>(SEALIFT_BLANK(UnflattenOptions(0, std::vector<i64>())),
                            SEALIFT_OPTIONS(dim, sizes));
  layers.add<UpsampleImpl>(SEALIFT_BLANK(UpsampleOptions()),
                           SEALIFT_OPTIONS(size, scale_factor, mode, align_corners));

  const auto max_pool = SEALIFT_OPTIONS(kernel_size, stride, padding, dilation, ceil_mode);
  layers.add<MaxPool1dImpl>(SEALIFT_BLANK(MaxPool1dOptions(1)), max_pool);
  layers.add<MaxPool2dImpl>(SEALIFT_BLANK(MaxPool2dOptions(1)), max_pool);
  layers.add<MaxPool3dImpl>(SEALIFT_BLANK(MaxPool3dOptions(1)), max_pool);
  const auto avg_pool =
      SEALIFT_OPTIONS(kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override);
  layers.add<AvgPool1dImpl>(SEALIFT_BLANK(AvgPool1dOptions(1)), avg_pool);
  layers.add<AvgPool2dImpl>(SEALIFT_BLANK(AvgPool2dOptions(1)), avg_pool);
  layers.add<AvgPool3dImpl>(SEALIFT_BLANK(AvgPool3dOptions(1)), avg_pool);
  const auto adaptive = SEALIFT_OPTIONS(output_size);
  layers.add<AdaptiveAvgPool1dImpl>(SEALIFT_BLANK(AdaptiveAvgPool1dOptions(1)), adaptive);
  layers.add<AdaptiveAvgPool2dImpl>(SEALIFT_BLANK(AdaptiveAvgPool2dOptions(1)), adaptive);
  layers.add<AdaptiveAvgPool3dImpl>(SEALIFT_BLANK(AdaptiveAvgPool3dOptions(1)), adaptive);
  layers.add<AdaptiveMaxPool2dImpl>(SEALIFT_BLANK(AdaptiveMaxPool2dOptions(1)), adaptive);
}

#undef SEALIFT_BLANK

// With SEALIFT_EXTERN_LAYERS, only one source file includes this.
// NOLINTNEXTLINE(misc-definitions-in-headers)
SEALIFT_LAYERS_LINKAGE const Registry& builtin_layers() {
  static const LayerList* const list = [] {
    using namespace torch::nn;
    auto* layers = new LayerList;
    add_layers_without_weights(*layers);
    add_sequence_layers(*layers);
    add_layers_with_weights(*layers);
    layers->add_plain<SequentialImpl, ModuleListImpl, ModuleDictImpl, ParameterListImpl,
                      ParameterDictImpl>(true);
    return layers;
  }();
  return list->registry;
}

}  // namespace sealift::core
