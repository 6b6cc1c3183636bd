// The rest of what the HIP runtime imports. None of these reads its arguments, so this file does
// without the headers that declare them.
#define SUCCEEDS(name) \
  int name(void) { return 0; }
#define FAILS(name) \
  int name(void) { return 0x1000; /* HSA_STATUS_ERROR */ }

// With one coherent memory and no scheduler, there is nothing to do.
SUCCEEDS(hsa_amd_agents_allow_access)
SUCCEEDS(hsa_amd_coherency_set_type)
SUCCEEDS(hsa_amd_enable_logging)
SUCCEEDS(hsa_amd_memory_unlock)
SUCCEEDS(hsa_amd_profiling_async_copy_enable)
SUCCEEDS(hsa_amd_profiling_set_profiler_enabled)
SUCCEEDS(hsa_amd_queue_set_priority)
SUCCEEDS(hsa_executable_freeze)
SUCCEEDS(hsa_memory_deregister)
SUCCEEDS(hsa_memory_register)

// crossqueue uses no images, no memory of other processes and no virtual memory calls.
FAILS(hsa_amd_image_create)
FAILS(hsa_amd_interop_map_buffer)
FAILS(hsa_amd_interop_unmap_buffer)
FAILS(hsa_amd_ipc_memory_attach)
FAILS(hsa_amd_ipc_memory_create)
FAILS(hsa_amd_ipc_memory_detach)
FAILS(hsa_amd_memory_async_copy_rect)
FAILS(hsa_amd_queue_cu_set_mask)
FAILS(hsa_amd_signal_value_pointer)
FAILS(hsa_amd_svm_attributes_get)
FAILS(hsa_amd_svm_attributes_set)
FAILS(hsa_amd_svm_prefetch_async)
FAILS(hsa_amd_vmem_address_free)
FAILS(hsa_amd_vmem_address_reserve)
FAILS(hsa_amd_vmem_export_shareable_handle)
FAILS(hsa_amd_vmem_get_access)
FAILS(hsa_amd_vmem_handle_create)
FAILS(hsa_amd_vmem_handle_release)
FAILS(hsa_amd_vmem_import_shareable_handle)
FAILS(hsa_amd_vmem_map)
FAILS(hsa_amd_vmem_set_access)
FAILS(hsa_amd_vmem_unmap)
FAILS(hsa_executable_agent_global_variable_define)
FAILS(hsa_ext_image_create)
FAILS(hsa_ext_image_create_with_layout)
FAILS(hsa_ext_image_data_get_info)
FAILS(hsa_ext_image_destroy)
FAILS(hsa_ext_image_export)
FAILS(hsa_ext_image_import)
FAILS(hsa_ext_sampler_create)
FAILS(hsa_ext_sampler_destroy)
