/* Tests demangling and shortening, on names of the kinds that frameworks and hostile files hold. */
#include "symbols/owners.h"
#include "symbols/symbols.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void assert_takes(char *name, const char *expected)
{
    assert_string_equal(name, expected);
    free(name);
}

static char *repeated(const char *head, const char *middle, size_t times, const char *tail)
{
    char *text = malloc(strlen(head) + strlen(middle) * times + strlen(tail) + 1), *end = stpcpy(text, head);
    while (times--)
        end = stpcpy(end, middle);
    stpcpy(end, tail);
    return text;
}

static void demangling_keeps_parameters_and_drops_the_return_type(void **state)
{
    (void)state;
    assert_takes(name_demangled("_Z7scatterPfPKii"), "scatter(float*, int const*, int)");
    assert_takes(name_demangled("_ZN2ns4fillIfLi2EEEvPT_S1_"), "ns::fill<float, 2>(float*, float)");
}

static void other_names_are_copied(void **state)
{
    (void)state;
    const char *const names[] = {"", "f", "triton_poi_fused_add_0", "_Z", "_Z99short", "\xff\xfe<"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        assert_takes(name_demangled(names[i]), names[i]);
        assert_takes(name_shortened(names[i]), names[i]);
    }
}

static void short_names_lose_only_their_parameters(void **state)
{
    (void)state;
    assert_takes(name_shortened("_Z7scatterPfPKii"), "scatter");
    assert_takes(name_shortened("_ZN2ns4fillIfLi2EEEvPT_S1_"), "ns::fill<float, 2>");
    assert_takes(name_shortened("_ZN36_GLOBAL__N__c6adf749_4_a_cu_e1477b436hiddenEPf"), "hidden");
    assert_takes(
        name_shortened("_Z40ncclDevKernel_AllReduce_Sum_bf16_RING_LL24ncclDevKernelArgsStorageILm4096EE"),
        "ncclDevKernel_AllReduce_Sum_bf16_RING_LL");
}

static void long_templates_keep_the_functor(void **state)
{
    (void)state;
    assert_takes(name_shortened("_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_"
                                "addIfEESt5arrayIPcLm3EEEEviT0_T1_"),
                 "vectorized_elementwise_kernel<4, CUDAFunctor_add<float>, array<char*, 3ul>>");
    assert_takes(
        name_shortened(
            "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_13BinaryFunctorIfffNS0_15binary_internal"
            "10MulFunctorIfEEEESt5arrayIPcLm3EEEEviT0_T1_"),
        "vectorized_elementwise_kernel<BinaryFunctor<MulFunctor<float>>, ...>");
    assert_takes(name_shortened("_ZN7cutlass7Kernel2I66cutlass_80_tensorop_bf16_s16816gemm_relu_bf16_64x64_"
                                "32x6_nn_align8EEvNT_6ParamsE"),
                 "Kernel2<cutlass_80_tensorop_bf16_s16816gemm_relu_bf16_64x64_32x6_nn_align8>");
}

static void a_lambda_is_known_by_the_function_that_wrote_it(void **state)
{
    (void)state;
    assert_takes(
        name_shortened("_ZN2at6native18elementwise_kernelILi128ELi2EZNS0_22gpu_kernel_impl_nocastIZZZNS0_"
                       "23direct_copy_kernel_cuda"
                       "ERNS_18TensorIteratorBaseEENKUlvE1_clEvENKUlvE5_clEvEUlfE_EEvS4_RKT_EUliE_EEviT1_"),
        "elementwise_kernel<128, 2, direct_copy_kernel_cuda>");
}

static void a_long_plain_name_keeps_both_ends(void **state)
{
    (void)state;
    assert_takes(name_shortened("sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64_"
                                "warpgroupsize1x1x1_execute_segment_k_off_kernel__5x_cublas"),
                 "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x..._k_off_kernel__5x_cublas");
}

static void a_name_is_cut_between_its_arguments(void **state)
{
    (void)state;
    assert_takes(
        name_shortened("_ZN2at6native35GammaBetaBackwardCUDAKernelTemplateIffLj32ELj1ELj8ELb1ELb1ELb0EEEvll"),
        "GammaBetaBackwardCUDAKernelTemplate<float, float, 32u, 1u, 8u, true, true, ...>");
}

static void a_static_kernel_loses_the_prefix_of_separate_compilation(void **state)
{
    (void)state;
    assert_takes(
        name_shortened("__nv_static_32__b4148644_10_onerank_cu_fdf47990__ZN43_GLOBAL__N__b4148644_10_onerank_"
                       "cu_fdf4799013oneRankReduceI13FuncPreMulSumIfEEEvPvS3_mmb"),
        "oneRankReduce<FuncPreMulSum<float> >");
    const char *const malformed[] = {"__nv_static_", "__nv_static_99_a__Z1fv", "__nv_static_-1_a__Z1fv"};
    for (size_t i = 0; i < sizeof malformed / sizeof *malformed; i++)
        assert_takes(name_demangled(malformed[i]), malformed[i]);
}

static void names_of_several_kilobytes_are_demangled(void **state)
{
    (void)state;
    char *mangled = repeated("_Z4gemmI", "Li128E", 900, "7SigmoidEvv");
    assert_takes(name_shortened(mangled), "gemm<Sigmoid, ...>");
    free(mangled);
}

static void names_that_would_exhaust_the_stack_or_memory_stay_mangled(void **state)
{
    (void)state;
    char doubling[1024] = "_Z1f1a1bIS_S_E";
    for (int i = 1; i < 35; i++) {
        char digit = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[i];
        snprintf(doubling + strlen(doubling), 16, "S0_IS%c_S%c_E", digit, digit);
    }
    char *names[] = {strdup(doubling), repeated("_Z1f", "P", 1 << 20, "i"), repeated("_Z1f", "P", 16000, "i"),
                     repeated("_Z1fIiEv", "1aIRT_E", 2000, "")};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        assert_takes(name_demangled(names[i]), names[i]);
        free(names[i]);
    }
}

static void any_bytes_shorten_to_one_line(void **state)
{
    (void)state;
    const char *const pieces[] = {"<",  ">",       "(",   ")", "::", ", ",  "{lambda}",
                                  "&(", "Functor", "int", "*", " ",  "\xff"};
    unsigned seed = 1;
    for (int round = 0; round < 5000; round++) {
        char text[1024] = "", *end = text;
        for (int i = rand_r(&seed) % 100; i > 0; i--)
            end = stpcpy(end, pieces[rand_r(&seed) % (sizeof pieces / sizeof *pieces)]);
        char *name = name_shortened(text);
        assert_in_range(strlen(name), 0, 80);
        free(name);
    }
}

static void a_toolkit_is_known_wherever_it_is(void **state)
{
    (void)state;
    assert_true(is_system_source("/opt/kit/bin/../targets/x86_64-linux/include/device_atomic_functions.hpp"));
    assert_true(is_system_source("/opt/kit/bin/..//include/device_atomic_functions.hpp"));
    assert_false(is_system_source("/home/me/solver/bin/../include/kernels.cuh"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_toolkit_is_known_wherever_it_is),
        cmocka_unit_test(demangling_keeps_parameters_and_drops_the_return_type),
        cmocka_unit_test(other_names_are_copied),
        cmocka_unit_test(short_names_lose_only_their_parameters),
        cmocka_unit_test(long_templates_keep_the_functor),
        cmocka_unit_test(a_lambda_is_known_by_the_function_that_wrote_it),
        cmocka_unit_test(a_long_plain_name_keeps_both_ends),
        cmocka_unit_test(a_name_is_cut_between_its_arguments),
        cmocka_unit_test(a_static_kernel_loses_the_prefix_of_separate_compilation),
        cmocka_unit_test(names_of_several_kilobytes_are_demangled),
        cmocka_unit_test(names_that_would_exhaust_the_stack_or_memory_stay_mangled),
        cmocka_unit_test(any_bytes_shorten_to_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
