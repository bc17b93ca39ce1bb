# coding=utf-8
def outer_factory():

    def inner_factory(ag__):

        def tf__call(self, inputs: tf.Tensor, seed: tf.Tensor | None=None) -> tf.Tensor:
            """All rows get the same noise, and none without a seed."""
            with ag__.FunctionScope('call', 'fscope', ag__.STD) as fscope:
                do_return = False
                retval_ = ag__.UndefinedReturnValue()
                *leading, width = ag__.converted_call(ag__.ld(lengths), (ag__.ld(inputs),), None, fscope)
                x = ag__.converted_call(ag__.ld(tf).reshape, (ag__.ld(inputs), [-1, ag__.ld(width)]), None, fscope)
                outputs = ag__.converted_call(ag__.ld(tf).nn.bias_add, (ag__.ld(x) @ ag__.converted_call(ag__.ld(self)._cast, (ag__.ld(self).kernel,), None, fscope), ag__.converted_call(ag__.ld(self)._cast, (ag__.ld(self).bias,), None, fscope)), None, fscope)

                def get_state():
                    return (outputs,)

                def set_state(vars_):
                    nonlocal outputs
                    outputs, = vars_

                def if_body():
                    nonlocal outputs
                    noise = ag__.converted_call(ag__.ld(tf).random.stateless_normal, ([1, ag__.ld(width) + ag__.ld(self).units], ag__.ld(seed)), None, fscope)
                    noise = ag__.converted_call(ag__.ld(self)._cast, (ag__.converted_call(ag__.ld(tf).sign, (ag__.ld(noise),), None, fscope) * ag__.converted_call(ag__.ld(tf).sqrt, (ag__.converted_call(ag__.ld(tf).abs, (ag__.ld(noise),), None, fscope),), None, fscope),), None, fscope)
                    before, after = ag__.converted_call(ag__.ld(tf).split, (ag__.ld(noise), [ag__.ld(width), ag__.ld(self).units], 1), None, fscope)
                    product = ag__.ld(x) * ag__.ld(before) @ ag__.converted_call(ag__.ld(self)._cast, (ag__.ld(self).kernel_noise,), None, fscope)
                    outputs = ag__.ld(outputs)
                    outputs += (product + ag__.converted_call(self._cast, (self.bias_noise,), None, fscope)) * after

                def else_body():
                    nonlocal outputs
                    pass
                product = ag__.Undefined('product')
                noise = ag__.Undefined('noise')
                after = ag__.Undefined('after')
                before = ag__.Undefined('before')
                ag__.if_stmt(ag__.and_(lambda: ag__.ld(self)._noise_scale, lambda: ag__.ld(seed) is not None), if_body, else_body, get_state, set_state, ('outputs',), 1)
                try:
                    do_return = True
                    retval_ = ag__.converted_call(ag__.ld(tf).reshape, (ag__.ld(outputs), [*ag__.ld(leading), ag__.ld(self).units]), None, fscope)
                except:
                    do_return = False
                    raise
                return fscope.ret(retval_, do_return)
        return tf__call
    return inner_factory