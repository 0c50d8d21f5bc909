//! Misuse that must not compile.
//!
//! Only nightly rustdoc checks error codes. So each case has a twin that differs by the mistake alone
//! and must compile, which keeps it from failing for some other reason.

macro_rules! program {
    ($body:literal) => {
        concat!(
            "use se_platform::*;
            fn case(
                executor: Executor,
                stream: Stream,
                saxpy: TypedKernel<(f32, In<f32>, InOut<f32>)>,
                copy: HostKernel<(In<f32>, Chunks<f32>)>,
                [mut x, mut y]: [Buffer<f32>; 2],
                ints: Buffer<i32>,
                mut pinned: HostBuffer<f32>,
            ) -> Result<()> {",
            $body,
            "; Ok(()) }\n```"
        )
    };
}

macro_rules! misuse {
    ($($name:ident, $code:literal: $wrong:literal, $right:literal;)*) => {$(
        #[doc = concat!("```compile_fail,", $code, "\n", program!($wrong))]
        #[doc = concat!("```\n", program!($right))]
        mod $name {}
    )*};
}

misuse! {
    a_scalar_of_the_wrong_type, "E0277":
        "unsafe { stream.launch(&saxpy, 1, (2f64, &x, &mut y))? }",
        "unsafe { stream.launch(&saxpy, 1, (2f32, &x, &mut y))? }";
    a_buffer_of_the_wrong_type, "E0277":
        "unsafe { stream.launch(&saxpy, 1, (2f32, &ints, &mut y))? }",
        "unsafe { stream.launch(&saxpy, 1, (2f32, &ints.cast::<f32>()?, &mut y))? }";
    too_few_arguments, "E0277":
        "unsafe { stream.launch(&saxpy, 1, (2f32, &x))? }",
        "unsafe { stream.launch(&saxpy, 1, (2f32, &x, &mut y))? }";
    a_shared_borrow_as_an_output, "E0277":
        "unsafe { stream.launch(&saxpy, 1, (2f32, &x, &y))? }",
        "unsafe { stream.launch(&saxpy, 1, (2f32, &x, &mut y))? }";
    one_buffer_as_input_and_output, "E0502":
        "stream.run(&copy, 1, (&y, y.chunks_mut(1)))?",
        "stream.run(&copy, 1, (&x, y.chunks_mut(1)))?";
    a_foreign_launch_in_safe_code, "E0133":
        "stream.launch(&saxpy, 1, (2f32, &x, &mut y))?",
        "unsafe { stream.launch(&saxpy, 1, (2f32, &x, &mut y))? }";
    an_output_that_every_group_could_write, "E0599":
        "HostKernel::<(InOut<f32>,)>::new(&executor, \"k\", |_, _| {})?",
        "HostKernel::<(Chunks<f32>,)>::new(&executor, \"k\", |_, _| {})?";
    a_kernel_that_keeps_its_input, "E0521":
        "HostKernel::<(In<f32>,)>::new(&executor, \"k\", |_, (x,)| { std::thread::spawn(move || x.len()); })?",
        "HostKernel::<(In<f32>,)>::new(&executor, \"k\", |_, (x,)| { let x = x.to_vec(); std::thread::spawn(move || x.len()); })?";
    reading_host_memory_across_a_copy_into_it, "E0502":
        "let old = pinned.as_slice()?; stream.copy_to_host(&x, &mut pinned)?; old.len()",
        "let old = pinned.as_slice()?.to_vec(); stream.copy_to_host(&x, &mut pinned)?; old.len()";
    writing_host_memory_across_a_copy_out_of_it, "E0502":
        "let all = pinned.as_mut_slice()?; stream.copy_to_device(&pinned, &mut x)?; all.fill(0.0)",
        "let all = pinned.as_mut_slice()?; all.fill(0.0); stream.copy_to_device(&pinned, &mut x)?";
    device_memory_as_a_slice, "E0599":
        "x.as_slice()?",
        "pinned.as_slice()?";
    a_view_that_outlives_its_buffer, "E0505":
        "let view = x.view(); drop(x); stream.download(view)?",
        "let view = x.view(); stream.download(view)?; drop(x)";
    a_callback_that_borrows_a_local, "E0373":
        "let n = 1; stream.callback(|| Ok(println!(\"{n}\")))?",
        "let n = 1; stream.callback(move || Ok(println!(\"{n}\")))?";
    a_kernel_that_keeps_its_output, "E0521":
        "HostKernel::<(Tiles<f32>,)>::new(&executor, \"k\", |_, (y,)| { std::thread::spawn(move || y.rows()); })?",
        "HostKernel::<(Tiles<f32>,)>::new(&executor, \"k\", |_, (y,)| { std::thread::scope(|s| { s.spawn(move || y.rows()); }); })?";
    one_buffer_bound_to_be_read_and_written, "E0502":
        "stream.submit(&executor.recorder().finish()?, [Binding::read(0, &y), Binding::write(1, &mut y)])?",
        "stream.submit(&executor.recorder().finish()?, [Binding::read(0, &x), Binding::write(1, &mut y)])?";
    a_host_step_that_keeps_its_view, "E0521":
        "executor.recorder().host_step(&[], &mut [], |s, r, _| { let (s, v) = (s.clone(), r[0]); std::thread::spawn(move || s.download(v)); Ok(()) })?",
        "executor.recorder().host_step(&[], &mut [], |s, r, _| { let (s, v) = (s.clone(), r[0]); std::thread::scope(|t| { t.spawn(move || s.download(v)); }); Ok(()) })?";
    a_condition_dropped_inside_its_loop, "E0505":
        "let r = executor.recorder(); let mut c = r.zeros::<u8>(1)?; r.repeat_while(&mut c, |_| Ok(drop(c)))?",
        "let r = executor.recorder(); let mut c = r.zeros::<u8>(1)?; r.repeat_while(&mut c, |_| Ok(drop(x)))?";
    bodies_opened_by_two_threads, "E0277":
        "let r = executor.recorder(); let r: &Recorder = &r; std::thread::scope(|s| { s.spawn(move || r.zeros::<u8>(1)); })",
        "let r = executor.recorder(); let r: &Sink = &r; std::thread::scope(|s| { s.spawn(move || r.zeros::<u8>(1)); })";
    an_argument_that_outlives_the_list_holding_its_bytes, "E0505":
        "let mut a = Args::new(); let big = a.scalar([0u8; 64]).as_slice()[0]; drop(a); big.value()",
        "let mut a = Args::new(); let big = a.scalar([0u8; 64]).as_slice()[0]; big.value(); drop(a)";
    registering_borrowed_memory, "E0597":
        "let mut v = vec![0u8]; std::mem::forget(executor.register_host(&mut v[..])?)",
        "let v = vec![0u8]; std::mem::forget(executor.register_host(v)?)";
    an_element_with_invalid_bit_patterns, "E0277":
        "stream.zeros::<bool>(1)?",
        "stream.zeros::<u8>(1)?";
}
