// Gives a C++ function of any signature a C interface, for calls.py. It is included before the user's source.
#pragma once
#include <cuda_runtime_api.h>

#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

namespace kernelgate_call {

using Report = void (*)(const char* what, const void* value);

struct List {
  size_t count;
  void** items;
};

#define KERNELGATE_TRAIT(name, ...)                  \
  template <class T, class = void>                   \
  struct name : std::false_type {};                  \
  template <class T>                                 \
  struct name<T, std::void_t<decltype(__VA_ARGS__)>> : std::true_type {}

// PyTorch's types are known by what they can do, since its headers may never be included.
KERNELGATE_TRAIT(IsAtenTensor, std::declval<T>().unsafeGetTensorImpl());
KERNELGATE_TRAIT(IsStableTensor, aoti_torch_new_tensor_handle(std::declval<T>().get(), nullptr));
KERNELGATE_TRAIT(IsOptional, T(std::nullopt).has_value());
KERNELGATE_TRAIT(IsList, T(std::declval<std::vector<typename T::value_type>&>()).size());
KERNELGATE_TRAIT(IsTuple, std::tuple_size<T>::value);

template <class T>
constexpr bool kIsText = std::is_same_v<T, std::string> || std::is_same_v<T, std::string_view>;

// Such as "optional list signed;8;l": the kinds from the outside in, then the size and the mangled name of the last.
template <class T>
std::string kind_of() {
  if constexpr (IsOptional<T>::value) {
    return "optional " + kind_of<typename T::value_type>();
  } else if constexpr (IsList<T>::value) {
    return "list " + kind_of<typename T::value_type>();
  } else {
    const char* kind = IsAtenTensor<T>::value || IsStableTensor<T>::value ? "tensor"
                       : kIsText<T>                                       ? "text"
                       : std::is_same_v<T, cudaStream_t>                  ? "stream"
                       : std::is_pointer_v<T>                             ? "pointer"
                       : std::is_same_v<T, bool>                          ? "bool"
                       : std::is_floating_point_v<T>                      ? "float"
                       : std::is_unsigned_v<T>                            ? "unsigned"
                       : std::is_integral_v<T>                            ? "signed"
                       : std::is_enum_v<T>                                ? "enum"
                       : std::is_trivially_destructible_v<T>              ? "struct"
                                                                          : "class";
    return kind + (";" + std::to_string(sizeof(T)) + ";" + typeid(T).name());
  }
}

// A value that converts to T, and owns whatever T only points to.
template <class T>
auto hold(void* given) {
  if constexpr (IsOptional<T>::value) {
    using Held = std::optional<decltype(hold<typename T::value_type>(given))>;
    return given ? Held(hold<typename T::value_type>(given)) : Held();
  } else if constexpr (IsList<T>::value) {
    std::vector<typename T::value_type> items;
    const List& list = *static_cast<List*>(given);
    for (size_t i = 0; i < list.count; ++i) items.push_back(hold<typename T::value_type>(list.items[i]));
    return items;
  } else if constexpr (IsStableTensor<T>::value) {
    decltype(std::declval<T>().get()) own;
    aoti_torch_new_tensor_handle(static_cast<decltype(own)>(given), &own);
    return T(own);
  } else if constexpr (kIsText<T>) {
    return T(static_cast<const char*>(given));
  } else if constexpr (IsAtenTensor<T>::value) {
    return T(*static_cast<T*>(given));  // a tensor is one pointer to its TensorImpl, and that is what is given
  } else {
    return std::ref(*static_cast<T*>(given));
  }
}

template <class Declared, class Held>
decltype(auto) pass(Held& held) {
  using T = std::decay_t<Declared>;
  if constexpr (std::is_same_v<Held, std::reference_wrapper<T>>) return static_cast<Declared&&>(held.get());
  else if constexpr (std::is_same_v<Held, T>) return static_cast<Declared&&>(held);
  else return T(held);
}

template <class T>
void give(const T& result, Report report) {
  if constexpr (std::is_same_v<T, cudaError_t>) {
    if (result != cudaSuccess) report("error", cudaGetErrorName(result));
  } else if constexpr (IsAtenTensor<T>::value) {
    report("tensor", &result);
  } else if constexpr (IsStableTensor<T>::value) {
    report("tensor", result.get());
  } else if constexpr (IsOptional<T>::value) {
    if (result) give(*result, report);
    else report("tensor", nullptr);
  } else if constexpr (IsList<T>::value) {
    for (const auto& item : result) give(item, report);
  } else if constexpr (IsTuple<T>::value) {
    std::apply([&](const auto&... items) { (give(items, report), ...); }, result);
  }
}

// `by_name` calls the function by its name, which unlike its pointer knows the default arguments.
template <size_t kGiven, class Result, class... Declared>
struct Function {
  Result (*pointer)(Declared...);

  template <size_t kIndex>
  using Parameter = std::tuple_element_t<kIndex, std::tuple<Declared...>>;

  template <class ByName>
  void run(ByName by_name, void** given, Report report) const {
    if (!given) (report("parameter", kind_of<std::decay_t<Declared>>().c_str()), ...);
    if (!given) report("address", reinterpret_cast<const void*>(pointer));
    if constexpr (kGiven == sizeof...(Declared)) call(pointer, given, report, std::make_index_sequence<kGiven>());
    else if constexpr (kGiven < sizeof...(Declared)) call(by_name, given, report, std::make_index_sequence<kGiven>());
  }

  template <class Callee, size_t... kIndex>
  static void call(Callee callee, void** given, Report report, std::index_sequence<kIndex...>) {
    if constexpr (std::is_invocable_v<Callee, Parameter<kIndex>...>) {
      if (!given) return report("callable", nullptr);
      try {
        auto held = std::tuple<decltype(hold<std::decay_t<Parameter<kIndex>>>(nullptr))...>(
            hold<std::decay_t<Parameter<kIndex>>>(given[kIndex])...);
        if constexpr (std::is_void_v<Result>) callee(pass<Parameter<kIndex>>(std::get<kIndex>(held))...);
        else give(callee(pass<Parameter<kIndex>>(std::get<kIndex>(held))...), report);
      } catch (const std::exception& error) {
        report("exception", error.what());
      } catch (const char* text) {
        report("exception", text);
      } catch (const std::string& text) {
        report("exception", text.c_str());
      } catch (...) {
        report("exception", "an exception that is not a std::exception");
      }
    }
  }
};

// Any function that is not overloaded. calls.py adds a better match for the overload with the right count.
template <size_t kGiven, class Result, class... Declared>
Function<kGiven, Result, Declared...> choose(Result (*pointer)(Declared...), long) {
  return {pointer};
}

}  // namespace kernelgate_call

// With no arguments given, the function only describes itself. The odd names keep clear of the user's.
#define KERNELGATE_CALL(index, count, ...)                                                                           \
  extern "C" __attribute__((visibility("default"))) void kernelgate_call##index(void** kg_given,                     \
                                                                                kernelgate_call::Report kg_report) { \
    const auto kg_by_name = [](auto&&... kg_a) -> decltype(__VA_ARGS__(static_cast<decltype(kg_a)>(kg_a)...)) {      \
      return __VA_ARGS__(static_cast<decltype(kg_a)>(kg_a)...);                                                      \
    };                                                                                                               \
    kernelgate_call::choose<count>(__VA_ARGS__, 0).run(kg_by_name, kg_given, kg_report);                             \
  }
