# coding=utf-8
def outer_factory():

    def inner_factory(ag__):

        def tf___cast(self, x: tf.Tensor | tf.Variable) -> tf.Tensor:
            with ag__.FunctionScope('_cast', 'fscope', ag__.STD) as fscope:
                do_return = False
                retval_ = ag__.UndefinedReturnValue()
                try:
                    do_return = True
                    retval_ = ag__.converted_call(ag__.ld(tf).cast, (ag__.converted_call(ag__.ld(tf).convert_to_tensor, (ag__.ld(x),), None, fscope), ag__.ld(self)._precision), None, fscope)
                except:
                    do_return = False
                    raise
                return fscope.ret(retval_, do_return)
        return tf___cast
    return inner_factory